#include "inventory/measure.h"

#include <map>
#include <mutex>

#include "anytile/control.h"
#include "anytile/maths.h"
#include "anytile/reductions.h"
#include "anytile/stream.h"
#include "inventory/facts.h"
#include "platform/opencl/opencl.h"
#include "runtime/launch/native_target.h"
#include "runtime/tune/benchmark.h"
#include "support/support.h"

namespace anytile::inventory {
namespace {

constexpr double kSecondsOfARun = 0.03;
constexpr int kRuns = 3;
constexpr int64_t kMostRepeats = 1 << 22;
constexpr int64_t kFewestBytes = 64 << 20, kMostBytes = 512 << 20;

/// The time that one more repeat adds to a launch. Taking a difference cancels the cost of launching, and of
/// copying arrays to an OpenCL device.
double seconds_of_a_repeat(const Stream& stream, const std::function<void(int repeats)>& launch) {
  const auto least_seconds = [&](int repeats, int runs) {
    double least = INFINITY;
    for (int run = 0; run < runs; ++run)
      least =
          std::min(least, runtime::time_calls([&] { launch(repeats); }, 1, [&] { stream.synchronize(); }));
    return least;
  };
  const double once = least_seconds(1, kRuns), enough = std::max(kSecondsOfARun, once);
  for (int more = 2; more <= kMostRepeats;) {
    double added = least_seconds(1 + more, 1) - once;
    if (added >= enough) added = std::min(added, least_seconds(1 + more, kRuns - 1) - once);
    if (added >= enough) return added / more;
    more *= added < enough / 8 ? 8 : 2;
  }
  fail("cannot measure {}: more work takes it no longer", stream.device().name());
}

/// A power of two that is much larger than the last-level cache.
int64_t bytes_beyond_caches(Device device) {
  const Facts facts = facts_of(device);
  // GPUs do not report all their caches.
  const int64_t cache = device.backend() == Backend::Cpu ? facts.number_named("l3_bytes") : 0;
  const uint64_t wanted = cache > 0 ? std::clamp<int64_t>(8 * cache, kFewestBytes, kMostBytes) : kMostBytes,
                 room = std::max(facts.number_named("memory_bytes") / 8, kFewestBytes);
  return static_cast<int64_t>(std::min(std::bit_ceil(wanted), std::bit_floor(room)));
}

int64_t processors_of(Device device) { return facts_of(device).number_named("multiprocessors"); }

double time_copies(Device device) {
  constexpr int kTile = 4096;
  const auto copy = kernel("measure_bandwidth", [](Array<const float, 1> from, Array<float, 1> to) {
    auto i = block_id(0) % num_tiles(from, 0, {kTile});
    store(to, {i}, load(from, {i}, {kTile}));
  });
  const int64_t bytes = bytes_beyond_caches(device), count = bytes / 2 / 4;
  const Buffer<float, 1> a(device, {count}), b(device, {count});
  const Stream stream(device);
  stream.launch(copy, {count / kTile}, b, a);  // Unwritten pages may all map to one zero page.
  return static_cast<double>(bytes) / seconds_of_a_repeat(stream, [&](int repeats) {
           // Threads of a CPU that passed over the same tiles together would find them in a cache.
           if (device.backend() == Backend::OpenCl)
             return stream.launch(copy, {count / kTile * repeats}, a, b);
           for (int repeat = 0; repeat < repeats; ++repeat) stream.launch(copy, {count / kTile}, a, b);
         });
}

template <typename T>
double time_multiply_adds(Device device) {
  constexpr int kTile = 1024, kChain = 16;
  const auto chain =
      kernel("measure_multiply_adds", [](Array<T, 1> values, Scalar<T> step, Scalar<int> repeats) {
        auto x = load(values, {block_id(0)}, {kTile});
        for ([[maybe_unused]] auto repeat : range(repeats))
          for (int link = 0; link < kChain; ++link) x = fma(x, step, step);
        store(values, {block_id(0)}, x);
      });
  const int64_t blocks = 32 * processors_of(device);
  const Buffer<T, 1> values(device, {blocks * kTile});
  const Stream stream(device);
  return 2.0 * kChain * static_cast<double>(values.size()) / seconds_of_a_repeat(stream, [&](int repeats) {
           stream.launch(chain, {blocks}, values, T{0.5}, repeats);
         });
}

/// Every block multiplies the same few tiles, which stay in a cache.
template <typename Operand, typename Accumulator = float>
double time_mmas(Device device) {
  constexpr int kRows = 128, kTileK = std::max<int>(128 / sizeof(Operand), 32);
  const codegen::Target target =
      runtime::native_target(device.backend(), device.index(), runtime::Options::from_environment()).target;
  const int columns = target.has_tma ? 256 : 128;
  const auto matmul = kernel("measure_mmas", [columns](Array<const Operand, 2> a, Array<const Operand, 2> b,
                                                       Array<Accumulator, 2> c, Scalar<int> repeats) {
    auto total = zeros<Accumulator>({kRows, columns});
    for (auto k : range(repeats))
      total = mma(load(a, {0, k % 2}, {kRows, kTileK}), transpose(load(b, {0, k % 2}, {columns, kTileK})),
                  total, /*fast=*/std::is_same_v<Operand, float8_e4m3fn>);
    store(c, {block_id(0), 0}, total);
  });
  const int64_t blocks = 4 * processors_of(device);
  const Buffer<Operand, 2> a(device, {kRows, 2 * kTileK}), b(device, {columns, 2 * kTileK});
  const Buffer<Accumulator, 2> c(device, {blocks * kRows, columns});
  const Stream stream(device);
  return 2.0 * kTileK * static_cast<double>(c.size()) /
         seconds_of_a_repeat(stream, [&](int repeats) { stream.launch(matmul, {blocks}, a, b, c, repeats); });
}

double time_arithmetic(Device device, Arithmetic arithmetic) {
  using enum ir::Scalar;
  // A CPU's multiply-adds are at their fastest in an MMA, and a GPU's outside one.
  if (arithmetic.scalar == F32 || arithmetic.scalar == F64) {
    const bool is_cpu = device.backend() == Backend::Cpu;
    if (arithmetic.scalar == F32)
      return is_cpu ? time_mmas<float>(device) : time_multiply_adds<float>(device);
    return is_cpu ? time_mmas<double, double>(device) : time_multiply_adds<double>(device);
  }
  switch (arithmetic.scalar) {
    case F16: return time_mmas<float16>(device);
    case BF16: return time_mmas<bfloat16>(device);
    case TF32: return time_mmas<tfloat32>(device);
    default:
      return ir::is_float(arithmetic.scalar) ? time_mmas<float8_e4m3fn>(device)
                                             : time_mmas<int8_t, int32_t>(device);
  }
}

double remembered(Device device, std::string_view what, const std::function<double()>& measure) {
  static std::mutex mutex;
  static std::map<std::string, double> rates;
  const std::lock_guard lock(mutex);
  double& rate = rates[fmt::format("{} {} {}", device.name(), device.description(), what)];
  if (rate == 0) rate = measure();
  return rate;
}

}  // namespace

double measure_arithmetic(Device device, Arithmetic arithmetic) {
  return remembered(device, ir::name_of(arithmetic.scalar),
                    [&] { return time_arithmetic(device, arithmetic); });
}

double measure_bandwidth(Device device) {
  return remembered(device, "bandwidth", [&] { return time_copies(device); });
}

double measure_latency(Device device) {
  constexpr int kWordsOfALine = 32, kTile = 4096, kSteps = 256;
  // This recurrence visits every line before it returns to one, in an order that no prefetcher follows.
  const auto link = kernel("link_lines", [](Array<int, 1> next) {
    auto line = (block_id(0) * kTile + arange(kTile)) / kWordsOfALine;
    store(next, {block_id(0)}, ((line * 1664525 + 1013904223) * kWordsOfALine) & (next.shape(0) - 1));
  });
  // Each launch goes on from where the last one ended.
  const auto chase =
      kernel("measure_latency", [](Array<const int, 1> next, Array<int, 1> place, Scalar<int> repeats) {
        auto at = gather(place, arange(1));
        for ([[maybe_unused]] auto step : range(repeats * kSteps))
          at = gather(next, at, {.check_bounds = false});
        store(place, {0}, at);
      });
  const Buffer<int, 1> next(device, {bytes_beyond_caches(device) / 4}), place(device, {1});
  const Stream stream(device);
  stream.launch(link, {next.size() / kTile}, next);
  return seconds_of_a_repeat(stream, [&](int repeats) { stream.launch(chase, {1}, next, place, repeats); }) /
         kSteps;
}

std::optional<Transfers> measure_transfers(Device device) {
  if (device.backend() == Backend::Cpu) return std::nullopt;
  constexpr int64_t kBytes = 64 << 20;
  const Stream stream(device);
  const auto rate = [&](const std::function<void()>& copy) {
    return kBytes / stream.benchmark({copy}, kRuns, kSecondsOfARun)[0];
  };
  const auto host = Buffer<uint8_t, 1>::pinned(device, {kBytes});
  if (device.backend() == Backend::OpenCl) {
    const platform::opencl::Buffer own(kBytes);
    own.write(0, host.data(), kBytes);
    const double to_host = rate([&] { own.read(host.data(), 0, kBytes); });
    return Transfers{rate([&] {
                       own.write(0, host.data(), kBytes);
                       own.read(host.data(), 0, 1);
                     }),
                     to_host};
  }
  const Buffer<uint8_t, 1> own(device, {kBytes});
  return Transfers{rate([&] { stream.copy(host, own); }), rate([&] { stream.copy(own, host); })};
}

}  // namespace anytile::inventory
