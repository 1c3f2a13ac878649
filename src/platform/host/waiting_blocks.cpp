#include "platform/host/waiting_blocks.h"

#include <list>

#include "platform/errors.h"
#include "platform/host/fiber.h"
#include "platform/host/workspace.h"
#include "support/support.h"

namespace anytile::platform::host {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using codegen::PollReason;

/// The wait before a thread starts more blocks, for each that it already has. It grows so that a lock that is
/// held for long does not start every block.
constexpr Clock::duration kPatience = 20us;
constexpr Clock::duration kDeadlock = 3s;

/// Runs one block at a time on a fiber.
class FiberRunner final : public Poller {
 public:
  explicit FiberRunner(WaitingBlocks& launch)
      : launch_(launch), memory_(workspace_.for_new_launch(launch.blocks.workspace_bytes)) {
    if (!memory_)
      throw OutOfMemory(fmt::format("each block that waits takes {} bytes", launch.blocks.workspace_bytes));
  }

  void start(int64_t block) { block_ = block; }

  /// Why it stopped, or nothing if its block has finished.
  std::optional<PollReason> resume() {
    fiber_.resume();
    return reason_;
  }

  bool poll(PollReason reason) noexcept override {
    reason_ = reason;
    fiber_.suspend();
    return false;  // If the launch is cancelled, it is never resumed.
  }

 private:
  [[noreturn]] void serve() {
    for (;;) {
      launch_.cancellation.attempt([&] { launch_.blocks.run(block_, block_ + 1, memory_, *this); });
      reason_.reset();
      fiber_.suspend();
    }
  }

  WaitingBlocks& launch_;
  Workspace workspace_;
  char* memory_;
  int64_t block_ = 0;
  std::optional<PollReason> reason_;
  Fiber fiber_{[this] { serve(); }};
};

/// One thread's blocks.
class Scheduler final : public Poller {
 public:
  explicit Scheduler(WaitingBlocks& launch) : launch_(launch) {}

  void run(char* workspace) {
    while (!launch_.cancellation.poll()) {
      const int64_t block = launch_.next++;
      if (block >= launch_.blocks.count) break;
      launch_.blocks.run(block, block + 1, workspace, *this);
      ++launch_.finished;
    }
    while (!waiting_.empty() && !poll(PollReason::Stalled)) continue;
  }

  /// It runs on the thread's own stack, as a program's signal handlers expect.
  bool poll(PollReason reason) noexcept override {
    if (reason != PollReason::Stalled) ++launch_.changes;
    if (reason != PollReason::Works) launch_.cancellation.attempt([&] { let_others_run(); });
    return launch_.cancellation.poll();
  }

 private:
  void let_others_run() {
    if (!take_turns()) std::this_thread::yield();
    const Clock::time_point now = Clock::now();
    if (const int64_t finished = launch_.finished; std::exchange(seen_finished_, finished) != finished) {
      waiting_since_ = now;
      stalled_for_ = {};
    }
    if (launch_.next >= launch_.blocks.count || now - waiting_since_ < kPatience * (std::ssize(waiting_) + 1))
      return;
    // Doubling keeps a barrier between all blocks from taking quadratic time.
    for (int64_t more = std::ssize(waiting_) + 1; more > 0 && start_another(); --more)
      resume(std::prev(waiting_.end()));
    if (launch_.fibers >= kMaxWaitingBlocks) give_up_if_stalled(now - waiting_since_);
    waiting_since_ = Clock::now();
  }

  /// Returns whether any block made progress.
  bool take_turns() {
    bool has_changed = false;
    for (auto next = waiting_.begin(); next != waiting_.end();) has_changed |= resume(next++);
    return has_changed;
  }

  bool resume(std::list<FiberRunner>::iterator runner) {
    if (launch_.cancellation.poll()) return false;
    const std::optional<PollReason> reason = runner->resume();
    if (reason == PollReason::Stalled) return false;
    ++launch_.changes;
    if (reason) return true;
    idle_.splice(idle_.begin(), waiting_, runner);
    ++launch_.finished;
    --launch_.fibers;
    return true;
  }

  bool start_another() {
    if (launch_.fibers >= kMaxWaitingBlocks || launch_.cancellation.is_requested()) return false;
    const int64_t block = launch_.next++;
    if (block >= launch_.blocks.count) return false;
    if (idle_.empty()) idle_.emplace_back(launch_);
    waiting_.splice(waiting_.end(), idle_, idle_.begin());
    waiting_.back().start(block);
    ++launch_.fibers;
    return true;
  }

  void give_up_if_stalled(Clock::duration waited) {
    const uint64_t changes = launch_.changes;
    // A long gap means that the process was stopped, which says nothing about its blocks.
    stalled_for_ = std::exchange(seen_changes_, changes) == changes
                       ? stalled_for_ + std::min(waited, kDeadlock / 4)
                       : Clock::duration{};
    if (stalled_for_ > kDeadlock && launch_.next < launch_.blocks.count)
      fail(
          "the kernel's blocks wait for each other, and no more of the {} can start: the cpu backend holds "
          "{} "
          "that wait. Use a smaller grid, or launch it on `check` to find a lock that is never released",
          launch_.blocks.count, kMaxWaitingBlocks);
  }

  WaitingBlocks& launch_;
  std::list<FiberRunner> waiting_, idle_;
  int64_t seen_finished_ = -1;
  uint64_t seen_changes_ = 0;
  Clock::time_point waiting_since_;
  Clock::duration stalled_for_{};
};

}  // namespace

void WaitingBlocks::run_here(char* workspace) { Scheduler(*this).run(workspace); }

}  // namespace anytile::platform::host
