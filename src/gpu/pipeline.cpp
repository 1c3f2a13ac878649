#include "gpu/pipeline.h"

#include "gpu/layout/mma_layouts.h"
#include "gpu/lower/lower.h"
#include "gpu/thread/thread_passes.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/passes.h"

namespace anytile::gpu {

namespace {

/// 128 x 256 in f32, which is half of a multiprocessor's registers.
constexpr int64_t kMaxAccumulatorBytes = 128 << 10;

void split_large_tiles(ir::Function& kernel, PassContext& context) {
  transform::split_large_tiles(kernel, kMaxAccumulatorBytes);
  ir::walk(kernel.body, [&](const Op& op) {
    if (is_mma(op) && bytes_of(kernel.type(op.result())) > kMaxAccumulatorBytes)
      context.note(op, "the accumulator is too large for the registers, and is not split",
                   {"its parts depend on each other, or on the order of the kernel's accesses",
                    "use a tile of at most 128 x 256"});
  });
}

}  // namespace

std::span<const Pass> passes() {
  static constexpr std::array kPasses{
      Pass{"unroll-short-loops", unroll_short_loops},
      Pass{"split-over-ctas", split_over_ctas},
      Pass{"split-large-tiles", split_large_tiles},
      Pass{"resolve-tokens", resolve_tokens},
      Pass{"scalarize-loads", scalarize_loads},
      Pass{"vectorize-atomics", vectorize_atomics},
      Pass{"canonicalize-mmas", canonicalize_mmas},
      Pass{"sink-operand-loads", sink_operand_loads},
      Pass{"select-mmas", select_mmas},
      Pass{"fuse-scales", fuse_scales},
      Pass{"choose-warps", choose_warps},
      Pass{"select-copies", select_copies},
      Pass{"prefetch-into-registers", prefetch_into_registers},
      Pass{"hoist-loads", hoist_loads},
      Pass{"pipeline-loads", pipeline_loads},
      Pass{"borrow-stages", borrow_stages},
      Pass{"skew-loops", skew_loops},
      Pass{"schedule-loops", schedule_loops},
      Pass{"prefetch-later-blocks", prefetch_later_blocks},
      Pass{"make-persistent", make_persistent},
      Pass{"specialize-warps", specialize_warps},
      Pass{"place-mma-operands", place_mma_operands},
      Pass{"assign-layouts", assign_layouts},
      Pass{"stage-mma-operands", stage_mma_operands},
      Pass{"select-tma-stores", select_tma_stores},
      Pass{"place-waits", place_waits},
      Pass{"lower-to-threads",
           [](ir::Function& kernel, PassContext& context) {
             kernel = lower_to_threads(kernel, context.target);
           },
           ir::Level::Thread},
      Pass{"allocate-memory", allocate_memory, ir::Level::Thread},
      Pass{"number-tile-blocks", number_tile_blocks, ir::Level::Thread},
      Pass{"insert-barriers", insert_barriers, ir::Level::Thread},
      Pass{"make-standalone", make_standalone, ir::Level::Thread},
  };
  return kPasses;
}

}  // namespace anytile::gpu
