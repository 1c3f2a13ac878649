#pragma once

#include "codegen/gpu/block_schedule.h"
#include "codegen/gpu/warp_product_plan.h"

namespace anytile::codegen::gpu {

/// What is decided before lowering, besides layouts.
struct Schedule {
  ThreadShape threads;
  WgmmaProducts wgmma;
  WarpProducts warp_products;
  PipelinePlan pipeline;
  BlockSchedule blocks;
  TensorStores stores;
};

}  // namespace anytile::codegen::gpu
