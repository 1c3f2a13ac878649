#pragma once

#include "codegen/gpu/block_schedule.h"

namespace anytile::codegen::gpu {

/// What is decided before lowering, besides layouts.
struct Schedule {
  ThreadShape threads;
  WgmmaProducts wgmma;
  PipelinePlan pipeline;
  BlockSchedule blocks;
  TensorStores stores;
};

}  // namespace anytile::codegen::gpu
