#include "analysis/block_dependence.h"
#include "analysis/memory_effects.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::gpu {
namespace {

/// In elements. Smaller pieces would wait for L2 more than they gain.
constexpr int64_t kPieces = 2, kSmallestPiece = 128 * 128;

/// The largest accumulator of a loop that is itself in a loop over tiles, which starts from the block's id.
Value persistent_accumulator(const ir::Function& kernel) {
  const analysis::Dataflow dataflow(kernel);
  const ir::ValueMap<uint8_t> axes = analysis::block_dependence(kernel);
  Value largest;
  ir::walk(kernel.body, [&](const Op& op) {
    const Op* inner = is_mma(op) ? loop_around(dataflow, op) : nullptr;
    const Op* outer = inner ? loop_around(dataflow, *inner) : nullptr;
    if (outer && analysis::dependence_of(axes, outer->operands) != 0 &&
        kernel.type(op.result()).size() > (largest ? kernel.type(largest).size() : kSmallestPiece))
      largest = op.result();
  });
  return largest;
}

}  // namespace

void split_over_ctas(ir::Function& kernel, PassContext& context) {
  if (!context.target.has_tma || context.hint(kernel.attrs, "num_cta_in_cga") < kPieces ||
      context.hint(kernel.attrs, "occupancy") >= kPieces || context.choices.cluster == 1 ||
      analysis::may_wait_for_other_blocks(kernel))
    return;
  const Value accumulator = persistent_accumulator(kernel);
  const auto own_piece = [](transform::Rewriter& out) {
    const Value cta = out.make(Opcode::Special, {}, i32_type(), {{Attr::Special, number(Special::CtaX)}});
    return out.binary(Opcode::AndI, cta, out.constant(Scalar::I32, kPieces - 1));
  };
  if (!accumulator || !transform::keep_one_piece(kernel, accumulator, kPieces, own_piece)) return;
  kernel.attrs.set(Attr::Pieces, kPieces);
  context.followed_hints.insert("num_cta_in_cga");
}

}  // namespace anytile::gpu
