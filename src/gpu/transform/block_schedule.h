// How resident blocks take the blocks of the grid, judged by what the producer does for each.
#pragma once

#include "analysis/block_dependence.h"
#include "codegen/choices.h"
#include "gpu/transform/pipeline_plan.h"

namespace anytile::codegen::gpu {

struct BlockSchedule {
  /// Some loads depend on x but not on y, so blocks that run together should be near in both.
  bool in_bands = false;
  /// Neighbours are along y rather than x, because they then have the larger tile in common.
  bool is_y_fastest = false;
  /// Blocks differ in how much they do, so each resident block draws the next when it is free. They go from
  /// the last to the first, because work tends to grow with a block's number, as it does in causal attention.
  bool is_drawn = false;
  /// With 2, neighbours run in step. Each producer also works out the other's indices, and where those
  /// are its own, loads half the tile for both.
  int cluster = 1;
};

/// May cut the boxes of `pipeline` in half.
BlockSchedule schedule_blocks(const KernelAnalysis& kernel, ThreadShape threads, const Choices& choices,
                              PipelinePlan& pipeline);

}  // namespace anytile::codegen::gpu
