// `make test-threads` runs these under ThreadSanitizer.
#include <malloc.h>

#include <future>
#include <latch>

#include "api_support.h"

namespace anytile {
namespace {

using Stress = OnDevice;
ANYTILE_ON_DEVICES(Stress, "check", "cpu", "cuda", "hip");

auto stressed_adder() {
  return kernel([](const Ints& x, const Ints& total, int tile) {
    store(x, {block_id(0)}, load(x, {block_id(0)}, {tile}) + 1);
    atomic_add(total, 0, 1);
  });
}

TEST_P(Stress, ThreadsRecordCompileAndLaunchTogether) {
  constexpr int kThreads = 8, kRounds = 100, kSize = 64;
  const auto add = stressed_adder();
  const auto guarded = kernel([](const Ints& x) { assert_(load(x, {0}, {kSize}) >= 0, "negative"); });
  std::vector<int> elements(kSize), count(1);
  const StoredKernel stored = stressed_adder().specialise(elements, count, kSize).kernel();
  const Stream shared(device());
  std::latch start(kThreads);
  std::vector<std::future<void>> threads(kThreads);
  for (int t = 0; t < kThreads; ++t)
    threads[t] = std::async(std::launch::async, [&, t] {
      const Stream stream = t % 2 ? shared : Stream(device());
      const Buffer<int, 1> x(device(), {kSize}), total(device(), {1});
      start.arrive_and_wait();
      for (int round = 0; round < kRounds; ++round) {
        const int tile = (t + round) % 2 ? 8 : 16;
        stream.launch(add, {kSize / tile}, x, total, tile);
        stream.launch(stored, {1}, x, total);
        stream.launch(guarded, {2}, x);
      }
      EXPECT_EQ(stream.read(x), std::vector(kSize, 2 * kRounds));
      EXPECT_EQ(stream.read(total)[0], kRounds * 7);
    });
  for (std::future<void>& thread : threads) thread.get();
}

// Short launches stay on the thread that makes them.
TEST(StressOfThePool, ThreadsMakeLongLaunchesTogether) {
  constexpr int kRounds = 20, kSize = 1 << 20, kTile = 4096;
  const auto add = stressed_adder();
  std::vector<std::future<void>> threads(4);
  for (std::future<void>& thread : threads)
    thread = std::async(std::launch::async, [&] {
      std::vector<int> x(kSize), total(1);
      for (int round = 0; round < kRounds; ++round)
        Stream(Device::cpu()).launch(add, {kSize / kTile}, x, total, kTile);
      EXPECT_EQ(x, std::vector(kSize, kRounds));
      EXPECT_EQ(total[0], kRounds * kSize / kTile);
    });
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(Stress, AMillionLaunchesLeakNothing) {
  const int launches = device().backend() == Backend::Check ? 10'000 : 1'000'000;
  const auto add = stressed_adder();
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {8}), total(device(), {1});
  const auto bytes_after = [&](int count) {
    for (int i = 0; i < count; ++i) stream.launch(add, {1}, x, total, 8);
    stream.synchronize();
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const size_t warm = bytes_after(1000);
  EXPECT_LT(bytes_after(launches), warm + launches);  // Less than a byte for each.
  EXPECT_EQ(stream.read(total)[0], 1000 + launches);
}

}  // namespace
}  // namespace anytile
