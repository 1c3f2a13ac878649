// The error of the CPU's own maths functions. `--gtest_also_run_disabled_tests` tries every f32.
#include <cmath>
#include <future>

#include "platform/host/thread_pool.h"
#include "runtime/launch/compiled_kernel.h"
#include "test_support.h"

namespace anytile {
namespace {

constexpr int64_t kTile = 1024;

struct Function {
  const char* text;
  double (*exact)(double x, double y);
};

constexpr std::array<Function, 13> kFunctions{{
    {"exp %x", [](double x, double) { return std::exp(x); }},
    {"exp2 %x", [](double x, double) { return std::exp2(x); }},
    {"exp2<flush_to_zero=1> %x", [](double x, double) { return x < -126 ? 0 : std::exp2(x); }},
    {"log %x", [](double x, double) { return std::log(x); }},
    {"log2 %x", [](double x, double) { return std::log2(x); }},
    {"erf %x", [](double x, double) { return std::erf(x); }},
    {"sin %x", [](double x, double) { return std::sin(x); }},
    {"cos %x", [](double x, double) { return std::cos(x); }},
    {"tan %x", [](double x, double) { return std::tan(x); }},
    {"sinh %x", [](double x, double) { return std::sinh(x); }},
    {"cosh %x", [](double x, double) { return std::cosh(x); }},
    {"tanh %x", [](double x, double) { return std::tanh(x); }},
    {"pow %x, %y", [](double x, double y) { return std::pow(x, y); }},
}};

/// The error is infinite where a NaN, an infinity or a sign is wrong.
double ulps(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(rounded)) return INFINITY;
  if (std::isinf(rounded)) return actual == rounded ? 0 : INFINITY;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(rounded), -126) - 23);
}

class Errors {
 public:
  explicit Errors(const Function& function)
      : function_(function),
        kernel_(kernel_of("%xs: ptr<f32>, %ys: ptr<f32>, %out: ptr<f32>", fmt::format(R"(
          %i: i32[{0}] = iota
          %a: ptr<f32>[1] = reshape %xs
          %b: ptr<f32>[1] = reshape %ys
          %c: ptr<f32>[1] = reshape %out
          %aa: ptr<f32>[{0}] = broadcast %a
          %bb: ptr<f32>[{0}] = broadcast %b
          %cc: ptr<f32>[{0}] = broadcast %c
          %p: ptr<f32>[{0}] = offset %aa, %i
          %q: ptr<f32>[{0}] = offset %bb, %i
          %r: ptr<f32>[{0}] = offset %cc, %i
          %x: f32[{0}], %t: token = load_ptr %p, _, _, _
          %y: f32[{0}], %u: token = load_ptr %q, _, _, _
          %z: f32[{0}] = {1}
          %v: token = store_ptr %r, %z, _, _)",
                                                                                      kTile, function.text)),
                runtime::Backend::Cpu, 0) {}

  /// The largest error, and its first argument. `arguments` gives both for each number below `count`.
  template <typename Arguments>
  std::pair<double, float> worst(int64_t count, const Arguments& arguments) const {
    std::pair<double, float> worst;
    std::array<float, kTile> x{}, y{}, z{};
    const std::array words{reinterpret_cast<uint64_t>(x.data()), reinterpret_cast<uint64_t>(y.data()),
                           reinterpret_cast<uint64_t>(z.data())};
    for (int64_t first = 0; first < count; first += kTile) {
      for (int64_t i = 0; i < kTile; ++i) std::tie(x[i], y[i]) = arguments((first + i) % count);
      kernel_.launch({{1, 1, 1}, {}, words, {}});
      for (int64_t i = 0; i < kTile; ++i)
        if (const double error = ulps(z[i], function_.exact(x[i], y[i])); error > worst.first)
          worst = {error, x[i]};
    }
    return worst;
  }

 private:
  Function function_;
  runtime::CompiledKernel kernel_;
};

/// The float with these bits, and an exponent that takes `pow` anywhere in the range of f32, or just beyond.
std::pair<float, float> with_bits(int64_t bits) {
  const auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
  const float y = static_cast<float>(bits % 317 - 158) / std::log2(std::abs(x));
  return {x, x < 0 ? std::round(y) : y};
}

TEST(CpuMaths, IsWithinTwoUlpsAndRightAtTheEdges) {
  constexpr std::array kEdges{0.0F,   1e-45F, 1e-38F, 0.125F, 0.5F,    0.75F,          1.0F,     2.0F,
                              3.0F,   88.72F, 88.73F, 89.41F, 103.97F, 126.0F,         126.01F,  127.99999F,
                              128.0F, 149.5F, 150.0F, 1e10F,  3.4e38F, 0x1.f37c8ap95F, INFINITY, NAN};
  constexpr int64_t kCount = 2 * kEdges.size(), kStep = 65521;
  const auto edge = [&](int64_t i) { return i % 2 ? -kEdges[i / 2] : kEdges[i / 2]; };
  for (const Function& function : kFunctions) {
    const Errors errors(function);
    const auto [error, x] =
        std::max(errors.worst(kCount * kCount,
                              [&](int64_t i) { return std::pair(edge(i % kCount), edge(i / kCount)); }),
                 errors.worst((int64_t{1} << 32) / kStep, [](int64_t i) { return with_bits(i * kStep); }));
    EXPECT_LE(error, 2) << function.text << " at " << x;
  }
}

TEST(CpuMaths, DISABLED_IsWithinTwoUlpsEverywhere) {
  const int64_t threads = platform::host::available_threads();
  for (const Function& function : kFunctions) {
    const Errors errors(function);
    std::vector<std::future<std::pair<double, float>>> parts;
    parts.reserve(threads);
    for (int64_t thread = 0; thread < threads; ++thread)
      parts.push_back(std::async(std::launch::async, [&, thread] {
        return errors.worst(ceil_div(int64_t{1} << 32, threads),
                            [&](int64_t i) { return with_bits(i * threads + thread); });
      }));
    std::pair<double, float> worst;
    for (auto& part : parts) worst = std::max(worst, part.get());
    fmt::print("{}: {:.2f} at {}\n", function.text, worst.first, worst.second);
    EXPECT_LE(worst.first, 2);
  }
}

}  // namespace
}  // namespace anytile
