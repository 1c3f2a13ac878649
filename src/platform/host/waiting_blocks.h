// Running blocks that may wait for each other, as at a lock or a barrier, on fewer threads than blocks.
//
// A thread runs one block after another on its own stack. While that block waits, and no block anywhere has
// finished for a while, the thread starts more as fibers, and they all take turns.
#pragma once

#include "platform/host/blocks.h"
#include "platform/host/cancellation.h"

namespace anytile::platform::host {

/// Twice as many as `check` lets wait, and more than any GPU holds.
constexpr int64_t kMaxWaitingBlocks = 8192;

/// What the threads of one launch share.
struct WaitingBlocks {
  const Blocks& blocks;
  Cancellation& cancellation;
  std::atomic<int64_t> next = 0;  ///< The first block that has not started.
  std::atomic<int64_t> finished = 0;
  std::atomic<int64_t> fibers = 0;
  std::atomic<uint64_t> changes = 0;  ///< Counts the signs that some block is not stalled.

  /// This thread's part. It returns when no block is left to start, and its own have finished.
  void run_here(char* workspace);
};

}  // namespace anytile::platform::host
