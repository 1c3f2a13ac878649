// Decides how factors reach the products, and which products stay in flight.
//
// A load is *staged* (a producer warp copies it into a ring of shared buffers by TMA) if:
//  1. it feeds a factor of a product, and is in a loop or else read by wgmma alone;
//  2. the kernel cannot change what it reads;
//  3. the host can describe its view as a tensor map, and it pads with zero;
//  4. nothing jumps out between the load and its last use, which would skip the release; and
//  5. the producer can work out its indices, and the control flow around it, from scalars alone.
// The producer's program is the slice of the kernel that rule 5 speaks of.
#pragma once

#include <map>

#include "gpu/transform/tensor_access.h"

namespace anytile::codegen::gpu {

/// Loads that are issued together, into one stage of a channel.
struct LoadBatch {
  std::vector<ir::Value> loads;
  const ir::Op* last_use = nullptr;  ///< In the loads' block.
  size_t channel = 0;
};

/// The loads of a loop that its threads copy ahead; see copy_rings.h.
struct CopyRing {
  std::vector<const ir::Op*> loads;
  std::set<const ir::Op*> sources;  ///< The operations of the loop that give their places, in order.
  bool goes_through_registers = false;
};

struct PipelinePlan {
  std::map<ir::Value, TensorAccess> loads;       ///< By the tile loaded.
  std::map<const ir::Op*, CopyRing> copy_rings;  ///< By loop.
  std::set<ir::Value> copied;                    ///< The tiles of those.
  /// Tiles of either kind that go on to registers. Products read the others in place.
  std::set<ir::Value> read_by_threads;
  std::vector<LoadBatch> batches;
  std::vector<bool> channel_is_busy;  ///< It feeds an innermost loop.
  ir::Function producer;              ///< Its values have the kernel's numbers.

  WgmmaProducts left_in_registers;
  /// Those among them whose factor may be the same in each iteration of a loop. ptxas 13.0 then fills its
  /// registers once, but reuses them after the product, so the factor is copied in a way that it cannot
  /// hoist.
  WgmmaProducts left_may_repeat;

  /// Loops whose products only accumulate staged tiles. One iteration's are still running while the
  /// next are issued, so its stage is released an iteration late.
  std::set<const ir::Op*> overlapped_loops;
  /// The first and last product of a turn. While one warpgroup has the tensor cores, the others do the rest.
  std::map<const ir::Op*, const ir::Op*> turns;

  bool is_read_in_place(ir::Value tile) const {
    return (loads.contains(tile) || copied.contains(tile)) && !read_by_threads.contains(tile);
  }
  /// Whether a staged `factor` has its depth along the contiguous axis.
  bool is_depth_major(const KernelAnalysis& kernel, const ir::Op& product, size_t factor) const;
};

PipelinePlan plan_pipeline(const KernelAnalysis& kernel, const Target& target, ThreadShape threads,
                           const WgmmaProducts& wgmma, Notes& notes);

}  // namespace anytile::codegen::gpu
