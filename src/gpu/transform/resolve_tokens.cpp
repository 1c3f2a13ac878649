#include "analysis/memory_effects.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/passes.h"

namespace anytile::gpu {

void resolve_tokens(ir::Function& kernel, PassContext& /*context*/) {
  const analysis::MemoryEffects effects(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (!op.is_access()) return;
    set_flag(op.attrs, Attr::ReadOnly, is_load(op) && effects.is_read_only(op));
    set_flag(op.attrs, Attr::Follows, effects.has_earlier_conflict(op));
    set_flag(op.attrs, Attr::Precedes, effects.has_later_conflict(op));
    op.operands[ir::info(op.code).single_operands() - 1] = {};
  });
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
