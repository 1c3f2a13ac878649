#include "gpu/layout/warp_mma.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"

namespace anytile::gpu {
namespace {

Unit fastest_unit(const ir::Function& kernel, const Op& mma, PassContext& context) {
  const Target& target = context.target;
  const MmaShape shape = mma_shape(kernel, mma);
  const Scalar operand = kernel.type(mma.operands[0]).scalar(),
               accumulator = kernel.type(mma.result()).scalar();
  const std::optional<Obstacle> not_wgmma = why_not_wgmma(shape, operand, accumulator);
  auto instruction = warp_mma_for(target.matrix_unit, mma, shape, operand, accumulator);
  // ldmatrix and wgmma read only shared memory, but ordinary loads also read the workspace.
  const int64_t bytes = round_up(bytes_of(kernel.type(mma.operands[0])), kSwizzleAlignment) +
                        round_up(bytes_of(kernel.type(mma.operands[1])), kSwizzleAlignment);
  const auto* found = std::get_if<WarpMma>(&instruction);
  if (found && found->family == WarpMma::Family::Mma && bytes > target.shared_bytes)
    instruction = Obstacle{"its operands do not fit in shared memory", "use smaller tiles"};
  if (target.has_wgmma && !not_wgmma && bytes <= target.shared_bytes) return Unit::Wgmma;
  if (const auto* obstacle = std::get_if<Obstacle>(&instruction)) {
    context.note(mma, "the MMA does not use tensor cores", *obstacle, Waste::SlowerUnit);
    return Unit::Fma;
  }
  if (target.has_wgmma && not_wgmma)
    context.note(mma, "the MMA uses mma.sync, not wgmma", *not_wgmma, Waste::SlowerUnit);
  return Unit::Warp;
}

/// Reductions of an accumulator's rows, and an MMA that goes on from them, then stay within warps.
bool wants_whole_rows(const KernelAnalysis& kernel, const ir::Block& block) {
  return std::ranges::any_of(block.ops, [&](const Op& op) {
    return op.code == Opcode::Reduce ||
           (is_mma(op) && kernel.sources.loads_behind(kernel.dataflow, op.operands[0]).empty());
  });
}

}  // namespace

void select_mmas(ir::Function& kernel, PassContext& context) {
  const KernelAnalysis analysis(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (!is_mma(op)) return;
    const Unit unit = fastest_unit(kernel, op, context);
    // FP8 tensor cores keep only about 14 bits of a sum, so ordinary additions take over after short runs of
    // K.
    const bool is_one_run = unit == Unit::Wgmma && analysis.dataflow.splat(op.operands[2]) == 0 &&
                            mma_shape(kernel, op).k <= kPartialK;
    const bool promotes = unit != Unit::Fma && op.code == Opcode::MmaF && !is_one_run &&
                          kernel.type(op.operands[0]).element.bytes() == 1 &&
                          !op.attrs.flag(Attr::FastAccumulation);
    op.code = Opcode::Mma;
    op.attrs.erase(Attr::FastAccumulation);
    op.attrs.set(Attr::Unit, number(unit));
    set_flag(op.attrs, Attr::Promotes, promotes);
    set_flag(op.attrs, Attr::Overwrites,
             unit == Unit::Wgmma && !promotes && analysis.dataflow.splat(op.operands[2]) == 0);
    set_flag(op.attrs, Attr::WholeRows,
             unit == Unit::Warp && wants_whole_rows(analysis, *analysis.dataflow.block_of(op)));
  });
}

}  // namespace anytile::gpu
