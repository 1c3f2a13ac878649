#include "analysis/memory_effects.h"
#include "gpu/ir/tile_blocks.h"
#include "gpu/thread/buffer_uses.h"
#include "gpu/thread/thread_passes.h"

namespace anytile::gpu {

namespace {

constexpr int64_t kMostBlocksPerCta = 8;

/// Tile blocks of one warp that share nothing may as well be warps of one CTA.
bool can_share_a_cta(const ir::Function& program, const Target& target) {
  return target.dialect == Dialect::Cuda && !target.is_standalone &&
         launched_threads(program) == target.lanes && ctas_per_tile_block(program) == 1 &&
         program.attrs.get(Attr::SharedBytes) == 0 && !analysis::may_wait_for_other_blocks(program);
}

}  // namespace

void number_tile_blocks(ir::Function& program, PassContext& context) {
  if (program.attrs.flag(Attr::Persistent)) return;
  ScalarBuilder out(program);
  out.stand_for(program.body.ops.back());
  if (program.attrs.has(Attr::WorkspaceBytes) && !context.target.is_standalone) {
    const BlockCoordinates grid = grid_size(out);
    add_static_scheduler(out, grid[0] * grid[1] * grid[2], [&](Val block) {
      add_tile_block(out, std::move(program.body.ops), Rasterisation{}.locate(block, grid));
    });
    program.attrs.set(Attr::Persistent, 1);
  } else {
    const auto add_own = [&](Val x) {
      add_tile_block(out, std::move(program.body.ops),
                     {x, out.special(Special::FirstY) + out.special(Special::CtaY),
                      out.special(Special::FirstZ) + out.special(Special::CtaZ)});
    };
    if (can_share_a_cta(program, context.target)) {
      program.attrs.set(Attr::BlocksPerCta, kMostBlocksPerCta);
      const Val x =
          out.special(Special::CtaX) * out.special(Special::BlocksInCta) + out.special(Special::BlockInCta);
      const Val is_in_grid = less(x, grid_size(out)[0]);
      out.add(Opcode::If, {is_in_grid}, {}, {}, {out.region([&] { add_own(x); }), out.region([] {})});
    } else {
      add_own(out.special(Special::CtaX) / ctas_per_tile_block(program));
    }
  }
  out.add(Opcode::Return, {});
  program.body.ops = out.finish();
}

}  // namespace anytile::gpu
