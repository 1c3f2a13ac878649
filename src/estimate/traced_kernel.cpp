#include "estimate/traced_kernel.h"

#include "estimate/frequencies.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/layout_solver.h"

namespace anytile::estimate {

using ir::Op;
using ir::Opcode;

TracedKernel::TracedKernel(const codegen::GpuKernelStages& stages)
    : tiles(stages.tiles), threads(stages.threads) {
  const gpu::KernelAnalysis scheduled(stages.scheduled);
  std::set<const Op*> loads;
  ir::walk(stages.scheduled.body, [&](const Op& op) {
    const Op* origin = origin_of(op);
    const auto shape = [&] { return gpu::threads_of(scheduled.dataflow, scheduled.dataflow.block_of(op)); };
    if (op.code == Opcode::CopyView || op.code == Opcode::CopyPtr) {
      layouts.try_emplace(origin, scheduled.pattern(op).coalesced(shape()));
      by_cp_async.insert(origin);
    } else if (op.is_access() || gpu::is_mma(op) || op.code == Opcode::Reduce || op.code == Opcode::Scan) {
      layouts.try_emplace(origin,
                          scheduled.type(tile_in(op)).layout.value_or(gpu::default_layout(1, shape())));
    } else if (op.code == Opcode::ConvertLayout) {
      with_layout_conversions.insert(origin);
    }
    if (gpu::is_mma(op) && gpu::unit_of(op) == gpu::Unit::Fma) without_tensor_cores.insert(origin);
    // Such a load stands before its loop, and again inside it, where only the next trip takes its tile.
    const auto is_an_end = [](const Op* user) { return user->family() == ir::Family::Terminator; };
    if (gpu::is_load(op) && !loads.insert(origin).second &&
        std::ranges::any_of(scheduled.dataflow.users(op.result()), is_an_end))
      started_ahead.insert(origin);
  });
}

const Op* TracedKernel::origin_of(const Op& op) const {
  const ir::Value result = estimate::origin_of(op);
  return result ? tiles.dataflow.definition(result) : nullptr;
}

ir::Value tile_in(const Op& op) {
  return op.is_access() ? analysis::accessed_tile(op) : gpu::is_mma(op) ? op.result() : op.operands[0];
}

int bank_conflicts(const Op& access, int64_t bytes) {
  const ir::Integers& bases = access.attrs.integers(ir::Attr::Bases);
  return gpu::bank_conflicts({{bases.begin(), bases.end()}}, bytes);
}

}  // namespace anytile::estimate
