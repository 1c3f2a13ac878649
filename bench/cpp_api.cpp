// The C++ API's figures in docs/cpp-runtime.md: bench_cpp_api DEVICE TWINS, with the bundle that twins.py
// wrote.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "example.h"
#include "kernels.h"
#include "platform/cuda/driver.h"
#include "platform/files.h"
#include "runtime/bundle/bundle.h"

using namespace anytile;

namespace {

template <typename T, size_t Rank>
Buffer<T, Rank> random_buffer(const Stream& stream, const Shape<Rank>& shape) {
  Buffer<T, Rank> buffer(stream.device(), shape);
  // The numbers repeat with an odd period, so that rows differ.
  const std::vector<float> numbers = example::random_numbers(100003);
  const std::vector<T> period(numbers.begin(), numbers.end());
  std::vector<T> all(buffer.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = period[i % period.size()];
  stream.copy(all, buffer);
  stream.synchronize();
  return buffer;
}

double median_seconds(int rounds, const std::function<void()>& prepare, const std::function<void()>& timed) {
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    prepare();
    const auto start = std::chrono::steady_clock::now();
    timed();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

template <typename T>
void compare_twins(const Stream& stream, const Bundle& twins, int add_rows, int softmax_rows, int size,
                   int tn) {
  const auto compare = [&](const char* name, const auto& body, const Grid& grid, const auto& arrays,
                           auto... tiles) {
    const auto ours = kernel(name, body);
    const StoredKernel twin = twins.kernel(name);
    const std::array<std::function<void()>, 2> launches{
        [&] { std::apply([&](auto&... array) { stream.launch(ours, grid, array..., tiles...); }, arrays); },
        [&] { std::apply([&](auto&... array) { stream.launch(twin, grid, array...); }, arrays); }};
    const auto result_of = [&](const std::function<void()>& launch) {
      const auto& out = std::get<std::tuple_size_v<std::decay_t<decltype(arrays)>> - 1>(arrays);
      stream.copy(std::get<0>(arrays), out);
      launch();
      return stream.read(out);
    };
    if (result_of(launches[0]) != result_of(launches[1]))
      throw Error(fmt::format("{} differs from its twin", name));
    const std::vector<double> seconds = stream.benchmark({launches[0], launches[1]}, 41, 0.01);
    fmt::print("{:18} C++ {:8.4f} ms, Python {:8.4f} ms, ratio {:.3f}\n", name, seconds[0] * 1e3,
               seconds[1] * 1e3, seconds[1] / seconds[0]);
  };
  const auto three = [&]<typename U>(U /*type*/, int rows, int columns) {
    return std::tuple{random_buffer<U, 2>(stream, {rows, columns}),
                      random_buffer<U, 2>(stream, {rows, columns}),
                      Buffer<U, 2>(stream.device(), {rows, columns})};
  };

  const auto matrices = three(0.0F, add_rows, 4096);
  const auto vectors = std::apply(
      [](auto&... x) { return std::tuple{View<float, 1>(x.data(), {x.size()}, x.device())...}; }, matrices);
  compare("vector_add", kernels::vector_add, {add_rows * 4}, vectors, 1024);
  compare("vector_add_gather", kernels::vector_add_gather, {add_rows * 4}, vectors, 1024);
  compare("matrix_add_gather", kernels::matrix_add_gather, {add_rows / 8, 32}, matrices, 8, 128);
  const std::tuple rows{random_buffer<T, 2>(stream, {softmax_rows, 4096}),
                        Buffer<T, 2>(stream.device(), {softmax_rows, 4096})};
  compare("softmax", kernels::softmax<T>, {softmax_rows}, rows, 1, 4096);
  const auto operands = three(T(), size, size);
  compare("matmul", kernels::matmul<T>, {size / 128, size / tn}, operands, 128, tn, 64);
  compare("matmul_grouped_order", kernels::matmul_grouped_order<T>, {size / 128 * (size / tn)}, operands, 128,
          tn, 64);
  compare("matmul_transposed", kernels::matmul_transposed<T>, {size / 128, size / tn}, operands, 128, tn, 64);
  const auto heads = [&] { return random_buffer<T, 3>(stream, {size / 128, size, 128}); };
  compare("attention", kernels::attention<T>, {size / 128, size / 128},
          std::tuple{heads(), heads(), heads(), heads()}, 128, true, 128, 128);
}

/// From reading the file to code that is ready to run.
template <typename T>
void time_loading(const Stream& stream, int tn) {
  const Buffer<T, 2> a(stream.device(), {256, 256}), c(stream.device(), {256, 256});
  const platform::TemporaryDirectory folder;
  kernel(kernels::matmul<T>)
      .specialise(a, a, c, 128, tn, 64)
      .compile({"cpu", "sm_80", "sm_90a", "compute_80"})
      .save(folder / "matmul");
  Code code;
  const auto load = [&] {
    code = Bundle::load(folder / "matmul").kernel().prepare(stream.device(), a, a, c);
  };
  const double first = median_seconds(
                   1, [] {}, load),
               later = median_seconds(
                   21, [] {}, load);
  fmt::print("loading a bundle of {} bytes, to {}: first {:.2f} ms, then {:.2f} ms\n",
             std::filesystem::file_size(folder / "matmul"), to_string(code), first * 1e3, later * 1e3);
}

/// The host's time for a launch, in bursts too short to fill the GPU's queue. The baseline launches the same
/// code through the driver.
void time_launching(const Stream& stream) {
  namespace cuda = platform::cuda;
  constexpr int kBurst = 100, kRounds = 301;
  const Buffer<float, 1> a(stream.device(), {1024}), b(stream.device(), {1024}), c(stream.device(), {1024});
  const auto add = kernel("add", kernels::vector_add);
  const Bundle bundle =
      add.specialise(a, b, c, 1024).compile({cuda::properties_of(stream.device().index()).target()});
  const StoredKernel stored = bundle.kernel();

  const runtime::TargetCode code = runtime::read_bundle(bundle.bytes()).variants[0].code[0];
  const cuda::Driver& driver = cuda::driver();
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  stream.synchronize();  // which gives this thread the context
  cuda::check(driver.cuModuleLoadData(&module, code.bytes.data()), "load the kernel");
  cuda::check(driver.cuModuleGetFunction(&function, module, code.plan.entry.c_str()), "load the kernel");
  std::vector<uint64_t> words;
  for (const float* data : {a.data(), b.data(), c.data()})
    words.insert(words.end(), {reinterpret_cast<uint64_t>(data), 1024, 1});
  words.insert(words.end(), {1, 1, 1, 0, 0, 0});  // the rest of LaunchPlan's parameters
  std::vector<void*> parameters(words.size());
  for (size_t i = 0; i < words.size(); ++i) parameters[i] = &words[i];
  CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                          {},
                          {.programmaticStreamSerializationAllowed = 1}};
  const CUlaunchConfig config{1,
                              1,
                              1,
                              static_cast<unsigned>(code.plan.threads),
                              1,
                              1,
                              static_cast<unsigned>(code.plan.shared_bytes),
                              stream.cuda_stream(),
                              &early,
                              code.plan.is_dependent_launch};

  const auto time = [&](const auto& launch) {
    return 1e6 / kBurst *
           median_seconds(
               kRounds, [&] { stream.synchronize(); },
               [&] {
                 for (int i = 0; i < kBurst; ++i) launch();
               });
  };
  for (int turn = 0; turn < 3; ++turn)
    fmt::print("a launch: driver {:.2f} us, kernel {:.2f} us, stored kernel {:.2f} us\n", time([&] {
                 cuda::check(driver.cuLaunchKernelEx(&config, function, parameters.data(), nullptr),
                             "launch");
               }),
               time([&] { stream.launch(add, {1}, a, b, c, 1024); }),
               time([&] { stream.launch(stored, {1}, a, b, c); }));
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw Error("usage: bench_cpp_api DEVICE TWINS");
  const Stream stream(Device::named(words[1]));
  fmt::print("{}\n", stream.device().description());
  if (stream.device().backend() == Backend::Cuda) {
    time_loading<bfloat16>(stream, 256);
    time_launching(stream);
    compare_twins<bfloat16>(stream, Bundle::load(words[2]), 16384, 16384, 4096, 256);
  } else {
    time_loading<float>(stream, 128);
    compare_twins<float>(stream, Bundle::load(words[2]), 2048, 1024, 1024, 128);
  }
} catch (const std::exception& error) {
  return example::report(error);
}
