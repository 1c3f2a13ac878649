#include "platform/host/blocks.h"

#include <thread>

#include "test_support.h"

namespace anytile::platform::host {
namespace {

TEST(Blocks, EachRunsOnceWhateverTheThreadsAndOrder) {
  for (const int64_t count : {1, 2, 7, 1000})
    for (const int threads : {1, 2, 5})
      for (const bool may_wait : {false, true}) {
        std::vector<std::atomic<int>> runs(count);
        std::atomic<float> seconds = 1;
        const auto run = [&](int64_t first, int64_t end, char*, Poller&) {
          for (int64_t block = first; block < end; ++block) ++runs[block];
        };
        run_blocks({count, may_wait, 0, run}, threads, seconds);
        EXPECT_TRUE(std::ranges::all_of(runs, [](const std::atomic<int>& each) { return each == 1; }));
      }
}

TEST(Blocks, ThoseThatWaitForEarlierOnesFinish) {
  std::atomic<int64_t> finished = 0;
  std::atomic<float> seconds = 1;
  const auto run = [&](int64_t first, int64_t end, char*, Poller&) {
    while (finished != first) std::this_thread::yield();
    finished = end;
  };
  run_blocks({300, true, 0, run}, 3, seconds);
  EXPECT_EQ(finished, 300);
}

TEST(Blocks, ThoseThatWaitForLaterOnesFinishEachInItsOwnWorkspace) {
  for (const int threads : {1, 3}) {
    std::atomic<int64_t> turn = 199, mixed_up = 0;
    std::atomic<float> seconds = 1;
    const auto run = [&](int64_t block, int64_t, char* workspace, Poller& poller) {
      workspace[1] = static_cast<char>(block);
      while (turn != block)
        if (poller.poll(codegen::PollReason::Stalled)) return;
      mixed_up += workspace[1] != static_cast<char>(block);
      --turn;
    };
    run_blocks({200, true, 2, run}, threads, seconds);
    EXPECT_EQ(turn, -1);
    EXPECT_EQ(mixed_up, 0);
  }
}

TEST(Blocks, AFailureStopsThoseThatWaitOrWork) {
  for (const bool may_wait : {false, true}) {
    std::atomic<float> seconds = 1;
    const auto run = [&](int64_t first, int64_t, char*, Poller& poller) {
      if (first == 1) throw Error("block 1 failed");
      while (!poller.poll(may_wait ? codegen::PollReason::Stalled : codegen::PollReason::Works)) continue;
    };
    EXPECT_THROW(run_blocks({2, may_wait, 0, run}, 2, seconds), Error);
  }
}

TEST(Blocks, AWorkspaceSaysWhenALaunchIsNew) {
  for (int launch = 0; launch < 2; ++launch) {
    std::atomic<float> seconds = 0;
    int fresh = 0;
    const auto run = [&](int64_t, int64_t, char* workspace, Poller&) {
      fresh += std::exchange(*workspace, 1) == 0;
    };
    run_blocks({50, false, 64, run}, 1, seconds);
    EXPECT_EQ(fresh, 1);
  }
}

TEST(Blocks, ShortWorkStaysOnTheCaller) {
  // The system may hold up any one launch for long enough to look slow.
  int stayed = 0;
  std::atomic<float> seconds = 0;
  for (int launch = 0; launch < 100; ++launch) {
    const std::thread::id caller = std::this_thread::get_id();
    std::atomic<bool> has_left = false;
    const auto run = [&](int64_t, int64_t, char*, Poller&) {
      if (std::this_thread::get_id() != caller) has_left = true;
    };
    run_blocks({16, false, 0, run}, 4, seconds);
    stayed += !has_left;
  }
  EXPECT_GT(stayed, 50);
}

}  // namespace
}  // namespace anytile::platform::host
