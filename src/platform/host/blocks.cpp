#include "platform/host/blocks.h"

#include <chrono>
#include <vector>

#include "platform/errors.h"
#include "platform/host/thread_pool.h"
#include "platform/host/waiting_blocks.h"
#include "platform/host/workspace.h"
#include "support/float_mode.h"
#include "support/scope_exit.h"
#include "support/support.h"

namespace anytile::platform::host {
namespace {

using Clock = std::chrono::steady_clock;

// In seconds: the work that pays for waking a thread, and the work that a thread takes at a time.
constexpr float kWorthAThread = 25e-6F, kShare = 20e-6F;

float seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<float>(end - start).count();
}

int64_t threads_worth_having(int64_t blocks, float seconds_for_a_block) {
  return static_cast<int64_t>(static_cast<float>(blocks) *
                              std::min(seconds_for_a_block / kWorthAThread, 1.0F));
}

int limited(int64_t threads, int most) {
  return threads < 2 ? 1
                     : static_cast<int>(std::min<int64_t>(threads, most > 0 ? most : available_threads()));
}

/// Calls `work(thread, workspace)` on the caller, whose workspace is `memory`, and on the pool.
template <typename Work>
void run_on_pool(const Blocks& blocks, int threads, char* memory, Cancellation& cancellation,
                 const Work& work) {
  const auto take_part = [&](int thread) {
    // A worker with no memory leaves its blocks to the others.
    if (char* own = thread == 0 ? memory : Workspace::of_this_thread().for_new_launch(blocks.workspace_bytes))
      cancellation.attempt([&] { work(thread, own); });
  };
  run_on_threads(threads, std::cref(take_part), [&] { cancellation.poll(); });
}

struct alignas(64) Range {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

/// One thread's part in a launch. It takes more blocks at a time until a share is worth its overheads.
class Runner final : public Poller {
 public:
  Runner(const Blocks& blocks, char* memory, Cancellation& cancellation, Clock::time_point now)
      : blocks_(blocks), memory_(memory), cancellation_(cancellation), now_(now) {}

  /// Returns whether to go on.
  bool run_share_of(Range& range) {
    // Near the end, a large share would leave the other threads idle.
    const int64_t share = std::clamp<int64_t>((range.end - range.next.load(std::memory_order_relaxed)) / 4, 1,
                                              share_),
                  first = range.next.fetch_add(share, std::memory_order_relaxed);
    if (first >= range.end || cancellation_.poll(now_)) return false;
    const int64_t end = std::min(first + share, range.end);
    blocks_.run(first, end, memory_, *this);
    const Clock::time_point start = std::exchange(now_, Clock::now());
    seconds_for_a_block = seconds_between(start, now_) / static_cast<float>(end - first);
    share_ = std::clamp<int64_t>(static_cast<int64_t>(kShare / std::max(seconds_for_a_block, 1e-9F)), 1,
                                 4 * share);
    return true;
  }

  bool poll(codegen::PollReason /*reason*/) noexcept override { return cancellation_.poll(); }

  float elapsed() const { return seconds_between(cancellation_.start(), now_); }

  float seconds_for_a_block = 0;

 private:
  const Blocks& blocks_;
  char* memory_;
  Cancellation& cancellation_;
  int64_t share_ = 1;
  Clock::time_point now_;
};

/// Returns the seconds that a block took. `expected` are those of the launch before.
float run_independent(const Blocks& blocks, int most_threads, char* memory, Cancellation& cancellation,
                      float expected) {
  Runner caller(blocks, memory, cancellation, cancellation.start());
  if (blocks.count == 1) {
    blocks.run(0, 1, memory, caller);
    return expected;
  }
  // This launch may have other sizes than the last, so the caller adds threads if it runs long.
  Range all{0, blocks.count};
  int64_t worth = threads_worth_having(blocks.count, expected);
  while (worth < 2 && caller.run_share_of(all))
    if (caller.elapsed() > kWorthAThread)
      worth = threads_worth_having(blocks.count - all.next, caller.seconds_for_a_block);
  if (worth < 2) return caller.seconds_for_a_block;
  const int threads = limited(worth, most_threads);

  // Each thread has neighbouring blocks, which share data. When they are done it helps with the others'.
  std::vector<Range> ranges(threads);
  int64_t first = all.next;
  const int64_t each = (blocks.count - first) / threads, extra = (blocks.count - first) % threads;
  for (int i = 0; i < threads; ++i) {
    ranges[i].next = first;
    ranges[i].end = first += each + (i < extra);
  }
  run_on_pool(blocks, threads, memory, cancellation, [&](int thread, char* own) {
    Runner worker(blocks, own, cancellation, Clock::now());
    Runner& runner = thread == 0 ? caller : worker;
    for (int i = 0; i < threads; ++i)
      while (runner.run_share_of(ranges[(thread + i) % threads])) continue;
  });
  return caller.seconds_for_a_block;
}

/// As `run_independent`. The first block may wait for all the others, so it cannot be timed before choosing.
float run_waiting(const Blocks& blocks, int most_threads, char* memory, Cancellation& cancellation,
                  float expected) {
  const int threads =
      limited(threads_worth_having(blocks.count, expected > 0 ? expected : kWorthAThread), most_threads);
  WaitingBlocks launch{blocks, cancellation};
  run_on_pool(blocks, threads, memory, cancellation,
              [&](int /*thread*/, char* own) { launch.run_here(own); });
  return seconds_between(cancellation.start(), Clock::now()) / static_cast<float>(blocks.count);
}

}  // namespace

void run_blocks(const Blocks& blocks, int threads, std::atomic<float>& seconds_for_a_block) {
  thread_local bool is_launching = false;
  if (std::exchange(is_launching, true))
    fail("a signal handler cannot launch on the CPU while the launch that it interrupted runs");
  const ScopeExit done([] { is_launching = false; });
  char* const memory = Workspace::of_this_thread().for_new_launch(blocks.workspace_bytes);
  if (!memory) throw OutOfMemory(fmt::format("its tiles take {} bytes", blocks.workspace_bytes));

  const DefaultFloatMode mode;
  Cancellation cancellation;
  const float seconds = (blocks.may_wait ? run_waiting : run_independent)(
      blocks, threads, memory, cancellation, seconds_for_a_block.load(std::memory_order_relaxed));
  cancellation.rethrow_any();
  seconds_for_a_block.store(seconds, std::memory_order_relaxed);
}

}  // namespace anytile::platform::host
