// Decides which loads and stores go through TMA, and which products stay in flight.
//
// A load is *staged* (a producer warp copies it into a ring of shared buffers) if:
//  1. it feeds only factors of wgmma products, as it is or transposed;
//  2. the kernel cannot change what it reads;
//  3. the host can describe its view as a tensor map, and it pads with zero;
//  4. nothing jumps out between the load and its last use, which would skip the release; and
//  5. the producer can work out its indices, and the control flow around it, from scalars alone.
// The producer's program is the slice of the kernel that rule 5 speaks of.
#pragma once

#include <map>

#include "codegen/generate.h"
#include "codegen/gpu/kernel_analysis.h"
#include "codegen/gpu/matrix_layouts.h"

namespace anytile::codegen::gpu {

/// An access done by TMA, one box at a time.
struct TensorAccess {
  TensorMapPlan map;
  std::vector<size_t> axes;  ///< The tile axis of each axis of the map: the inner, the outer, the others.
  SwizzledMatrix matrix;     ///< All of a load; one warp's box of a store.
};

/// Loads that are issued together, and so share a ring and its barriers.
struct ChannelPlan {
  std::vector<ir::Value> loads;
  const ir::Op* last_use = nullptr;  ///< In the loads' block.
  bool in_loop = false;
};

struct PipelinePlan {
  std::map<ir::Value, TensorAccess> loads;  ///< By the tile loaded.
  std::vector<ChannelPlan> channels;
  ir::Function producer;  ///< Its values have the kernel's numbers.

  /// Loops whose products only accumulate staged tiles. One iteration's are still running while the
  /// next are issued, so its stage is released an iteration late.
  std::set<const ir::Op*> overlapped_loops;

  std::map<const ir::Op*, TensorAccess> stores;

  /// Whether a staged `factor` has its depth along the contiguous axis.
  bool is_depth_major(const KernelAnalysis& kernel, const ir::Op& product, size_t factor) const;
};

struct LayoutAssignment;

PipelinePlan plan_pipeline(const KernelAnalysis& kernel, const Target& target, const WgmmaProducts& wgmma,
                           const LayoutAssignment& layouts, Notes& notes);

}  // namespace anytile::codegen::gpu
