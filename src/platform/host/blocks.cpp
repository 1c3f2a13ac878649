#include "platform/host/blocks.h"

#include <sys/mman.h>

#include <chrono>
#include <vector>

#include "ir/support.h"
#include "platform/errors.h"
#include "platform/host/thread_pool.h"

namespace anytile::platform::host {
namespace {

using Clock = std::chrono::steady_clock;

// In seconds.
constexpr float kWorthAThread = 25e-6F, kShare = 20e-6F, kBetweenChecks = 0.1F;
constexpr int64_t kHugePage = 2 << 20;

std::atomic<void (*)()> interrupt_check = nullptr;

float seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<float>(end - start).count();
}

/// Mapped, so that only what a launch touches takes memory.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(); }

  /// Null if there is no memory for it.
  char* for_new_launch(int64_t bytes) {
    if (bytes >= size_) {
      release();
      size_ = round_up(bytes + 1, bytes >= kHugePage ? kHugePage : 4096);
      mapping_ =
          mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (mapping_ == MAP_FAILED) {
        size_ = 0;
        return nullptr;
      }
      madvise(mapping_, size_, MADV_HUGEPAGE);
    }
    *start() = 0;
    return start();
  }

 private:
  char* start() const { return static_cast<char*>(mapping_); }
  void release() {
    if (size_ > 0) munmap(mapping_, size_);
  }

  void* mapping_ = nullptr;
  int64_t size_ = 0;
};

thread_local Workspace workspace;

thread_local bool is_interrupted = false;

struct alignas(64) Range {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

/// One thread's part in a launch. It takes more blocks at a time until a share is worth its overheads.
class Runner {
 public:
  Runner(const Blocks& blocks, char* memory, bool is_caller)
      : blocks_(blocks), memory_(memory), is_caller_(is_caller) {}

  /// Returns whether there were any.
  bool run_share_of(Range& range) {
    // Near the end, a large share would leave the other threads idle.
    const int64_t share = std::clamp<int64_t>((range.end - range.next.load(std::memory_order_relaxed)) / 4, 1,
                                              share_),
                  first = range.next.fetch_add(share, std::memory_order_relaxed);
    if (first >= range.end) return false;
    const int64_t end = std::min(first + share, range.end);
    blocks_.run(first, end, memory_);
    const Clock::time_point start = std::exchange(now_, Clock::now());
    seconds_for_a_block = seconds_between(start, now_) / static_cast<float>(end - first);
    share_ = std::clamp<int64_t>(static_cast<int64_t>(kShare / std::max(seconds_for_a_block, 1e-9F)), 1,
                                 4 * share);
    if (is_caller_ && seconds_between(checked_, now_) > kBetweenChecks) {
      check_for_interrupts();
      checked_ = now_ = Clock::now();
    }
    return true;
  }

  float elapsed() const { return seconds_between(started_, now_); }

  float seconds_for_a_block = 0;

 private:
  const Blocks& blocks_;
  char* memory_;
  bool is_caller_;
  int64_t share_ = 1;
  Clock::time_point started_ = Clock::now(), now_ = started_, checked_ = started_;
};

/// Each thread has neighbouring blocks, which share data. When they are done it helps with the others'.
void run_together(const Blocks& blocks, int64_t first, int threads, Runner& caller) {
  std::vector<Range> ranges(blocks.in_any_order ? threads : 1);
  const int64_t count = std::ssize(ranges), each = (blocks.count - first) / count,
                extra = (blocks.count - first) % count;
  for (int64_t i = 0; i < count; ++i) {
    ranges[i].next = first;
    ranges[i].end = first += each + (i < extra);
  }
  const auto run_all = [&](Runner& runner, int thread) {
    for (int64_t i = 0; i < count; ++i)
      while (runner.run_share_of(ranges[(thread + i) % count])) continue;
  };
  run_on_threads(threads, [&](int thread) {
    if (thread > 0) {
      char* const memory = workspace.for_new_launch(blocks.workspace_bytes);
      Runner runner(blocks, memory, false);
      if (memory) run_all(runner, thread);
      return;
    }
    try {
      run_all(caller, 0);
    } catch (...) {
      for (Range& range : ranges) range.next = range.end;
      throw;
    }
  });
}

}  // namespace

void run_blocks(const Blocks& blocks, int threads, std::atomic<float>& seconds_for_a_block) {
  if (is_interrupted)
    fail("a signal handler cannot launch on the CPU while the launch that it interrupted runs");
  char* const memory = workspace.for_new_launch(blocks.workspace_bytes);
  if (!memory) throw OutOfMemory(fmt::format("its tiles take {} bytes", blocks.workspace_bytes));
  if (blocks.count == 1) return blocks.run(0, 1, memory);

  Runner caller(blocks, memory, true);
  Range all{0, blocks.count};
  const auto threads_worth_having = [&](float seconds) {
    const int64_t left = blocks.count - all.next;
    return static_cast<int64_t>(
        std::min(static_cast<float>(left) * std::min(seconds / kWorthAThread, 1.0F), 1e6F));
  };
  // This launch may have other sizes than the last, so one that starts alone keeps an eye on the clock.
  int64_t worth = threads_worth_having(seconds_for_a_block.load(std::memory_order_relaxed));
  while (worth < 2 && caller.run_share_of(all))
    if (caller.elapsed() > kWorthAThread) worth = threads_worth_having(caller.seconds_for_a_block);
  if (worth >= 2)
    run_together(blocks, all.next,
                 static_cast<int>(std::min<int64_t>(worth, threads > 0 ? threads : available_threads())),
                 caller);
  seconds_for_a_block.store(caller.seconds_for_a_block, std::memory_order_relaxed);
}

void check_for_interrupts() {
  is_interrupted = true;
  const std::unique_ptr<bool, void (*)(bool*)> resume(&is_interrupted, [](bool* flag) { *flag = false; });
  if (void (*check)() = interrupt_check) check();
}

void check_for_interrupts_with(void (*check)()) { interrupt_check = check; }

}  // namespace anytile::platform::host
