// Sharing out the blocks of a launch among threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "codegen/generated_kernel.h"

namespace anytile::platform::host {

/// What a running block calls now and then.
class Poller {
 public:
  /// Returns whether the block must stop.
  virtual bool poll(codegen::PollReason reason) noexcept = 0;

 protected:
  ~Poller() = default;
};

struct Blocks {
  int64_t count;
  bool may_wait;  ///< Blocks may wait for each other. They then start in ascending order, one to a call of
                  ///< `run`.
  int64_t workspace_bytes;
  /// The workspace is as LaunchPlan says. What this throws ends the launch.
  std::function<void(int64_t first, int64_t end, char* workspace, Poller& poller)> run;
};

/// Returns when all are done, or have stopped for a failure or an interrupt. `threads` is zero for as many as
/// there are processors to run on.
///
/// Work too short to pay for waking a thread stays on this one. `seconds_for_a_block` helps to foresee that:
/// it starts as zero, and is kept from launch to launch.
void run_blocks(const Blocks& blocks, int threads, std::atomic<float>& seconds_for_a_block);

}  // namespace anytile::platform::host
