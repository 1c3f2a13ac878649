#pragma once

#include "gpu/layout/warp_product_plan.h"
#include "gpu/transform/block_schedule.h"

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
