#include "gpu/transform/place_mma_operands.h"

#include "gpu/layout/warp_mma.h"
#include "gpu/transform/loop_variance.h"
#include "gpu/transform/scheduling_passes.h"

namespace anytile::gpu {

/// A tile that the threads load anew for each MMA is better written to shared memory as they hold it. So is
/// one that several warps would each have to compute.
bool keeps_a_in_registers(const KernelAnalysis& kernel, const Target& target, const Op& mma) {
  if (unit_of(mma) == Unit::Fma || kernel.type(mma.operands[0]).is_shared() ||
      !fits_in_registers(kernel.function, mma, target))
    return false;
  const Op* maker = kernel.maker_of(mma.operands[0]);
  if (!maker || kernel.dataflow.block_of(*maker) != kernel.dataflow.block_of(mma)) return true;
  return !is_load(*maker) &&
         (is_wgmma(mma) || layout_of_a(kernel.function, mma, target).warps.ignored() == 0);
}

void place_mma_operands(ir::Function& kernel, PassContext& context) {
  const KernelAnalysis analysis(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (!is_mma(op) || !keeps_a_in_registers(analysis, context.target, op)) return;
    set_flag(op.attrs, Attr::AInRegisters);
    // If A may be the same in each iteration of a loop, ptxas 13.0 fills its registers once, but reuses them
    // after the wgmma. So such an A is copied in a way that ptxas cannot hoist.
    set_flag(
        op.attrs, Attr::CopiesA,
        is_wgmma(op) && loop_around(analysis.dataflow, op) && !is_made_anew(analysis, op, op.operands[0]));
  });
}

}  // namespace anytile::gpu
