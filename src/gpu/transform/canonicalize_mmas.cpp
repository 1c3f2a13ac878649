#include "gpu/layout/warp_mma.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::gpu {
namespace {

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

/// Whether wgmma could read this operand from where a copy would put it.
bool is_readable_as_loaded(const KernelAnalysis& kernel, const Op& mma, size_t operand) {
  const TileSources::Source& source = kernel.sources[mma.operands[operand]];
  const Op* load = kernel.maker_of(mma.operands[operand]);
  if (!load || !(is_load(*load) || load->code == Opcode::Cat)) return false;
  const ir::Type& loaded = kernel.type(source.tile);
  if (loaded.element.bytes() == 2) return true;
  const uint32_t along_k = source.positions(operand == 0 ? 1 : kernel.type(mma.operands[1]).shape.back());
  return is_load(*load) && contains(axis_bits(loaded.shape, kernel.pattern(*load).nearest_axis()), along_k);
}

bool prefers_transposed(const KernelAnalysis& kernel, const Op& mma, Scalar accumulator) {
  const Scalar operand = kernel.type(mma.operands[0]).scalar();
  const MmaShape shape = mma_shape(kernel.function, mma);
  if (kernel.type(mma.result()).rank() != 2 ||
      why_not_wgmma({1, shape.n, shape.m, shape.k}, operand, accumulator))
    return false;
  const bool accumulates = !kernel.dataflow.definition(mma.operands[2]);
  return why_not_wgmma(shape, operand, accumulator) ||
         (accumulates && is_readable_as_loaded(kernel, mma, 0) && !is_readable_as_loaded(kernel, mma, 1) &&
          !kernel.sources.loads_behind(kernel.dataflow, mma.operands[1]).empty());
}

Value transposed(transform::Rewriter& out, Value matrix) {
  ir::Type type = out.type(matrix);
  std::swap(type.shape[0], type.shape[1]);
  return out.make(Opcode::Permute, {matrix}, type, {{Attr::Permutation, ir::Integers{1, 0}}});
}

/// The conversion from 16 bits that `operand` is a rearrangement of, if any.
const Op* widening_behind(const KernelAnalysis& kernel, Value operand) {
  const Op* maker = kernel.maker_of(operand);
  return maker && maker->code == Opcode::FToF && kernel.type(maker->operands[0]).element.bytes() == 2 &&
                 kernel.type(operand).element.bytes() == 4
             ? maker
             : nullptr;
}

Value before_widening(const KernelAnalysis& kernel, Value operand, transform::Rewriter& out) {
  const Op& op = *kernel.dataflow.definition(operand);
  if (op.code == Opcode::FToF) return op.operands[0];
  const Value narrow = before_widening(kernel, op.operands[0], out);
  return out.make(op.code, {narrow}, ir::Type::tile(out.type(narrow).element, kernel.type(operand).shape),
                  op.attrs);
}

/// Products of 16-bit floats are exact in f32, whichever type they are multiplied in.
void undo_widening(ir::Function& function) {
  const ir::Function original = function;
  const KernelAnalysis kernel(original);
  transform::rewrite(function, original, [&](const Op& op, transform::Rewriter& out) {
    if (op.code != Opcode::MmaF || kernel.type(op.result()).scalar() != Scalar::F32) return false;
    const Op *a = widening_behind(kernel, op.operands[0]), *b = widening_behind(kernel, op.operands[1]);
    if (!a || !b || kernel.type(a->operands[0]).element != kernel.type(b->operands[0]).element) return false;
    Op narrow = op;
    for (const size_t i : {0, 1}) narrow.operands[i] = before_widening(kernel, op.operands[i], out);
    out.append(std::move(narrow));
    return true;
  });
  transform::remove_dead_code(function);
}

/// wgmma reads 8-bit operands only along K, and threads would transpose them a byte at a time.
bool has_b_across_k(const KernelAnalysis& kernel, const Op& mma) {
  const Op* b = kernel.maker_of(mma.operands[1]);
  return b && is_load(*b) && !is_readable_as_loaded(kernel, mma, 1);
}

/// Threads must then move each element of it.
void note_operands_across_k(const KernelAnalysis& kernel, PassContext& context, const Op& mma) {
  for (const size_t i : {0, 1})
    if (const Op* load = kernel.maker_of(mma.operands[i]);
        load && is_load(*load) && !is_readable_as_loaded(kernel, mma, i))
      context.minor_notes.push_back(
          {load->location,
           "the threads transpose this operand of the MMA",
           {"wgmma reads only 16-bit operands across K", "store its array with K as the contiguous axis"},
           Waste::Transposition});
}

bool canonicalize(const KernelAnalysis& kernel, const Target& target, const Op& mma,
                  transform::Rewriter& out) {
  const Scalar given = out.type(mma.result()).scalar(),
               accumulator = given == Scalar::F16 ? Scalar::F32 : given;
  const Scalar operand = out.type(mma.operands[0]).scalar();
  const MmaShape shape = mma_shape(kernel.function, mma);
  const bool transposes = target.has_wgmma && prefers_transposed(kernel, mma, accumulator);
  const auto has_instruction = [&](Scalar scalar) {
    return std::holds_alternative<WarpMma>(warp_mma_for(target.matrix_unit, mma, shape, scalar, accumulator));
  };
  const bool suits = transposes || has_instruction(operand) ||
                     (target.has_wgmma && !why_not_wgmma(shape, operand, accumulator));
  const bool widens = (!suits || (target.has_wgmma && !transposes && has_b_across_k(kernel, mma))) &&
                      (operand == Scalar::F8E4M3FN || operand == Scalar::F8E5M2) &&
                      has_instruction(Scalar::F16);
  if (!suits && !widens) return false;

  std::vector<Value> operands = mma.operands;
  ir::Attributes attrs = mma.attrs;
  for (size_t i = 0; widens && i < 2; ++i) operands[i] = out.convert(Opcode::FToF, operands[i], Scalar::F16);
  if (accumulator != given) operands[2] = out.convert(Opcode::FToF, operands[2], accumulator);
  if (transposes) {
    operands = {transposed(out, operands[1]), transposed(out, operands[0]), transposed(out, operands[2])};
    if (mma.code == Opcode::MmaI)
      attrs = {{Attr::Signed, mma.attrs.get(Attr::SignedRhs)},
               {Attr::SignedRhs, mma.attrs.get(Attr::Signed)}};
  }
  Value result = out.make(mma.code, operands, out.type(operands[2]), attrs);
  if (transposes) result = transposed(out, result);
  if (accumulator != given) out.convert(Opcode::FToF, result, given);
  out.replace_results_of(mma);
  return true;
}

}  // namespace

void canonicalize_mmas(ir::Function& kernel, PassContext& context) {
  if (context.target.matrix_unit == MatrixUnit::None) return;
  if (!transform::has_op(kernel.body, is_mma)) return;
  if (context.target.dialect == Dialect::Cuda) undo_widening(kernel);
  round_in_loads(kernel);
  const ir::Function original = kernel;
  const KernelAnalysis analysis(original);
  transform::rewrite(kernel, original, [&](const Op& op, transform::Rewriter& out) {
    if (is_mma(op) && context.target.has_wgmma) note_operands_across_k(analysis, context, op);
    return is_mma(op) && canonicalize(analysis, context.target, op, out);
  });
  transform::simplify(kernel);
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
