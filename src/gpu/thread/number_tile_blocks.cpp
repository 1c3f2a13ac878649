#include "gpu/ir/tile_blocks.h"
#include "gpu/thread/thread_passes.h"

namespace anytile::gpu {

void number_tile_blocks(ir::Function& program, PassContext& /*context*/) {
  if (program.attrs.flag(Attr::Persistent)) return;
  ScalarBuilder out(program);
  out.stand_for(program.body.ops.back());
  if (program.attrs.has(Attr::WorkspaceBytes)) {
    const BlockCoordinates grid = grid_size(out);
    add_static_scheduler(out, grid[0] * grid[1] * grid[2], [&](Val block) {
      add_tile_block(out, std::move(program.body.ops), Rasterisation{}.locate(block, grid));
    });
    program.attrs.set(Attr::Persistent, 1);
  } else {
    add_tile_block(out, std::move(program.body.ops),
                   {out.special(Special::CtaX) / consumer_threads(program).ctas,
                    out.special(Special::FirstY) + out.special(Special::CtaY),
                    out.special(Special::FirstZ) + out.special(Special::CtaZ)});
  }
  out.add(Opcode::Return, {});
  program.body.ops = out.finish();
}

}  // namespace anytile::gpu
