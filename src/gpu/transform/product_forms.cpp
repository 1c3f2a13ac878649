#include "gpu/transform/product_forms.h"

#include "gpu/layout/warp_product_plan.h"
#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

void round_in_loads(ir::Function& function) {
  const analysis::Dataflow dataflow(function);
  ir::walk(function.body, [&](Op& op) {
    if (op.code != Opcode::FToF || op.rounding() != ir::Rounding::NearestEven ||
        function.type(op.operands[0]).scalar() != Scalar::F32 ||
        function.type(op.result()).scalar() != Scalar::TF32)
      return;
    std::vector<Value> chain{op.operands[0]};
    const Op* source = nullptr;
    while ((source = dataflow.definition(chain.back())) && source->family() == ir::Family::Rearrange)
      chain.push_back(source->operands[0]);
    if (!source || source->code != Opcode::LoadView ||
        std::ranges::any_of(chain, [&](Value value) { return dataflow.users(value).size() != 1; }))
      return;
    for (const Value value : chain) function.types[value.id].element.scalar = Scalar::TF32;
    op.code = Opcode::Reshape;
    op.attrs = {};
  });
}

/// Whether wgmma could read this factor from where TMA would put it.
bool is_plain(const KernelAnalysis& kernel, const Op& product, size_t factor) {
  const TileSources::Source& source = kernel.sources[product.operands[factor]];
  const Op* load = source.held ? kernel.dataflow.definition(source.held) : nullptr;
  if (!load || load->code != Opcode::LoadView) return false;
  const ir::Type& loaded = kernel.function.type(source.held);
  if (loaded.element.bytes() == 2) return true;
  const uint32_t along_depth =
      source.positions(factor == 0 ? 1 : kernel.function.type(product.operands[1]).shape.back());
  const analysis::View view = analysis::accessed_view(kernel.dataflow, *load);
  for (size_t axis = 0; axis < loaded.rank(); ++axis)
    if (view.axes[axis].stride.is(1) && contains(axis_bits(loaded.shape, axis), along_depth)) return true;
  return false;
}

bool prefers_transposed(const KernelAnalysis& kernel, const Op& product, Scalar sum) {
  const Scalar factor = kernel.function.type(product.operands[0]).scalar();
  const ProductShape shape = product_shape(kernel.function, product);
  if (kernel.function.type(product.result()).rank() != 2 ||
      why_not_wgmma({1, shape.columns, shape.rows, shape.depth}, factor, sum))
    return false;
  const bool accumulates = !kernel.dataflow.definition(product.operands[2]);
  return why_not_wgmma(shape, factor, sum) ||
         (accumulates && is_plain(kernel, product, 0) && !is_plain(kernel, product, 1) &&
          !kernel.sources.loads_behind(kernel.dataflow, product.operands[1]).empty());
}

Value transposed(transform::Rewriter& out, Value matrix) {
  ir::Type type = out.type(matrix);
  std::swap(type.shape[0], type.shape[1]);
  return out.make(Opcode::Permute, {matrix}, type, {{Attr::Permutation, ir::Integers{1, 0}}});
}

}  // namespace

void choose_product_forms(ir::Function& function, const Target& target) {
  round_in_loads(function);
  const ir::Function original = function;
  const KernelAnalysis kernel(original);
  transform::rewrite(function, original, [&](const Op& op, transform::Rewriter& out) {
    if (!is_product(op)) return false;
    const Scalar given = out.type(op.result()).scalar(), sum = given == Scalar::F16 ? Scalar::F32 : given;
    const Scalar factor = out.type(op.operands[0]).scalar();
    const bool transposes = target.has_wgmma && prefers_transposed(kernel, op, sum);
    const auto has_instruction = [&](Scalar scalar) {
      return instruction_for(original, op, target.matrix_unit, scalar, sum).index() == 0;
    };
    const bool suits = transposes || has_instruction(factor) ||
                       (target.has_wgmma && !why_not_wgmma(product_shape(original, op), factor, sum));
    const bool widens =
        !suits && (factor == Scalar::F8E4M3FN || factor == Scalar::F8E5M2) && has_instruction(Scalar::F16);
    if (!suits && !widens) return false;
    std::vector<Value> operands = op.operands;
    ir::Attributes attrs = op.attrs;
    for (size_t i = 0; widens && i < 2; ++i)
      operands[i] = out.convert(Opcode::FToF, operands[i], Scalar::F16);
    if (sum != given) operands[2] = out.convert(Opcode::FToF, operands[2], sum);
    if (transposes) {
      operands = {transposed(out, operands[1]), transposed(out, operands[0]), transposed(out, operands[2])};
      if (op.code == Opcode::MmaI)
        attrs = {{Attr::Signed, op.attrs.get(Attr::SignedRhs)},
                 {Attr::SignedRhs, op.attrs.get(Attr::Signed)}};
    }
    Value result = out.make(op.code, operands, out.type(operands[2]), attrs);
    if (transposes) result = transposed(out, result);
    if (sum != given) out.convert(Opcode::FToF, result, given);
    out.replace_results_of(op);
    return true;
  });
  transform::simplify(function);
  transform::remove_dead_code(function);
}

}  // namespace anytile::codegen::gpu
