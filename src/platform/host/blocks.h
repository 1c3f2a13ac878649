// Sharing out the blocks of a launch among threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace anytile::platform::host {

struct Blocks {
  int64_t count;
  bool in_any_order;  ///< Otherwise they start in ascending order.
  int64_t workspace_bytes;
  /// The workspace is as LaunchPlan says.
  std::function<void(int64_t first, int64_t end, char* workspace)> run;
};

/// Returns when all are done. `threads` is zero for as many as there are processors to run on.
///
/// Work too short to pay for waking a thread stays on this one. `seconds_for_a_block` helps to foresee that:
/// it starts as zero, and is kept from launch to launch.
void run_blocks(const Blocks& blocks, int threads, std::atomic<float>& seconds_for_a_block);

/// A thread that runs a long launch calls `check` between blocks, ten times a second. What that throws ends
/// the launch, once the blocks that have started are done.
void check_for_interrupts_with(void (*check)());
void check_for_interrupts();

}  // namespace anytile::platform::host
