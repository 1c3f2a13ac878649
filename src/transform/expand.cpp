#include <cmath>

#include "analysis/views.h"
#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

bool needs_pointers(const Op& access, const Type& view) {
  return access.is_atomic() || !view.steps.empty() || ir::bit_width(view.scalar()) == 4;
}

/// Rewrites a view access as an access through pointers. The index analysis recovers its vector width.
void expand_view_access(const Op& op, const analysis::Dataflow& dataflow, Rewriter& out) {
  const analysis::View view = analysis::accessed_view(dataflow, op);
  const Type tile = out.type(analysis::accessed_tile(op));
  const auto wide = [&](analysis::Dimension dimension) {
    return dimension.value ? out.resize(dimension.value, Scalar::I64, true)
                           : out.constant(Scalar::I64, dimension.constant);
  };
  Value offsets = out.broadcast(out.constant(Scalar::I64, 0), tile.shape),
        mask = out.broadcast(out.constant(Scalar::I1, 1), tile.shape);
  for (size_t axis = 0; axis < view.axes.size(); ++axis) {
    const analysis::ViewAxis& along = view.axes[axis];
    Value at = wide({along.index});
    if (axis != out.type(analysis::accessed_location(op)).sparse_axis)
      at = out.binary(Opcode::AddI, out.binary(Opcode::MulI, at, wide({{}, along.step})),
                      out.iota(Scalar::I64, along.tile));
    at = out.along(at, axis, tile.rank());
    mask = out.binary(Opcode::AndI, mask, out.compare(ir::Predicate::Less, at, wide(along.extent)));
    offsets = out.binary(Opcode::AddI, offsets, out.binary(Opcode::MulI, at, wide(along.stride)));
  }
  const Value pointers = out.binary(Opcode::Offset, view.base, offsets);
  ir::Attributes attrs = op.attrs;
  attrs.erase(Attr::InBounds);
  if (op.code == Opcode::LoadView) {
    const Value padding =
        out.broadcast(out.constant(view.scalar, static_cast<int64_t>(view.padding_bits)), tile.shape);
    out.add(Opcode::LoadPtr, {pointers, mask, padding, op.token()}, {}, attrs);
  } else if (op.code == Opcode::StoreView) {
    out.add(Opcode::StorePtr, {pointers, analysis::accessed_tile(op), mask, op.token()}, {}, attrs);
  } else {
    out.add(Opcode::JoinTokens,
            {out.add(Opcode::AtomicRmw, {pointers, analysis::accessed_tile(op), mask, op.token()},
                     {tile, Type::token()}, attrs)[1]});
  }
}

/// pack and unpack: the same bits, lowest first, cut into elements of another width.
void expand_packing(const Op& op, Rewriter& out) {
  const Type from = out.type(op.operands[0]), to = out.type(op.result());
  const Scalar source = integer_like(from.scalar()), target = integer_like(to.scalar());
  const bool splits = to.size() > from.size();
  const Scalar wide = splits ? source : target;
  const int64_t words = std::min(from.size(), to.size()), pieces = std::max(from.size(), to.size()) / words;
  const Value piece_width = out.constant(wide, ir::bit_width(splits ? target : source));
  const Value shifts = out.along(out.binary(Opcode::MulI, out.iota(wide, pieces), piece_width), 1, 2);
  Value bits =
      out.reshape(out.convert(Opcode::Bitcast, op.operands[0], source), {words, splits ? 1 : pieces});
  if (splits)
    bits = out.resize(out.binary(Opcode::ShrI, bits, shifts), target, false);
  else
    bits = out.reduce(Opcode::OrI, out.binary(Opcode::ShlI, out.resize(bits, target, false), shifts), 1, 0);
  out.convert(Opcode::Bitcast, out.reshape(bits, to.shape), to.scalar());
}

/// `value`, made `times` as long along `axis` by repeating each run of `run` elements.
Value repeat(Rewriter& out, Value value, size_t axis, int64_t run, int64_t times) {
  ir::Shape shape = out.type(value).shape;
  const int64_t inner = ir::row_major_strides(shape)[axis] * run, outer = ir::size_of(shape) / inner;
  shape[axis] *= times;
  return out.reshape(out.broadcast(out.reshape(value, {outer, 1, inner}), {outer, times, inner}), shape);
}

void expand_insertion(const Op& op, Rewriter& out) {
  const ir::Shape slice = out.type(op.operands[0]).shape, whole = out.type(op.result()).shape;
  Value everywhere = op.operands[0], inside = out.constant(Scalar::I1, 1);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    everywhere = repeat(out, everywhere, axis, slice[axis], whole[axis] / slice[axis]);
    const Value numbers = out.binary(Opcode::ShrI, out.iota(Scalar::I32, whole[axis]),
                                     out.constant(Scalar::I32, exponent_of(slice[axis])));
    const Value chosen =
        out.compare(ir::Predicate::Equal, numbers, out.resize(op.list()[axis], Scalar::I32, false));
    inside = out.binary(Opcode::AndI, inside, out.along(chosen, axis, whole.size()));
  }
  out.select(inside, everywhere, op.operands[1]);
}

/// An operand times its scale has few enough bits to be exact in f32. Floats of a byte have at most four
/// significant bits, so bf16 holds the product of two, and suits tensor cores.
void expand_scaled_mma(const Op& op, Rewriter& out) {
  const bool has_bytes = std::ranges::all_of(
      std::array{0, 1, 3, 4}, [&](size_t i) { return out.type(op.operands[i]).element.bytes() == 1; });
  const Scalar wide = has_bytes ? Scalar::BF16 : Scalar::F32;
  std::vector<Value> operands(op.operands.begin(), op.operands.begin() + 3);
  for (const size_t i : {0, 1}) {
    const ir::Shape shape = out.type(operands[i]).shape;
    const size_t k_axis = shape.size() - 1 - i;
    // Converting after the repeat lets each thread load the scales of its own elements.
    const Value scale = op.operands[3 + i];
    const Value scales = repeat(out, scale, k_axis, 1, shape[k_axis] / out.type(scale).shape[k_axis]);
    operands[i] = out.binary(Opcode::MulF, out.convert(Opcode::FToF, operands[i], wide),
                             out.convert(Opcode::FToF, scales, wide));
  }
  out.add(Opcode::MmaF, operands);
}

/// Sums, maxima and minima of floats are done in at least f32, which is faster and more accurate. They also
/// get identities that change nothing, for backends that start from one: 0 would turn -0 into 0, and
/// -inf would hide a row of NaN.
bool expand_float_reduction(const Op& op, Rewriter& out) {
  const Op* combiner = ir::sole_combiner(op);
  if (!combiner || combiner->rounding() != ir::Rounding::NearestEven) return false;
  const bool is_extreme = combiner->code == Opcode::MaxF || combiner->code == Opcode::MinF;
  if (!is_extreme && combiner->code != Opcode::AddF) return false;
  const Scalar scalar = out.type(op.result()).scalar(), wide = scalar == Scalar::F64 ? scalar : Scalar::F32;
  const double limit = combiner->code == Opcode::MaxF ? -INFINITY : INFINITY;
  const double identity = !is_extreme ? -0.0 : combiner->attrs.flag(Attr::PropagateNaN) ? limit : NAN;
  const Value input = scalar == wide ? op.operands[0] : out.convert(Opcode::FToF, op.operands[0], wide);
  const Value total = out.reduce(combiner->code, input, op.attrs.get(Attr::Axis),
                                 ir::encode_float(wide, identity), combiner->attrs);
  if (scalar != wide) out.convert(Opcode::FToF, total, scalar);
  return true;
}

/// Narrow integers are added in 32 bits, which wraps to the same sum and is what a GPU shuffles anyway.
/// NVRTC 13.0 also miscompiles some sums of packed 16-bit integers.
bool expand_integer_sum(const Op& op, Rewriter& out) {
  const Op* combiner = ir::sole_combiner(op);
  const Scalar scalar = out.type(op.result()).scalar();
  if (!combiner || combiner->code != Opcode::AddI || ir::bit_width(scalar) >= 32) return false;
  out.resize(
      out.reduce(Opcode::AddI, out.resize(op.operands[0], Scalar::I32, false), op.attrs.get(Attr::Axis), 0),
      scalar, false);
  return true;
}

}  // namespace

void expand(ir::Function& function) {
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    if (analysis::is_view_access(op) && needs_pointers(op, original.type(analysis::accessed_location(op)))) {
      expand_view_access(op, dataflow, out);
    } else if (op.code == Opcode::Pack || op.code == Opcode::Unpack) {
      expand_packing(op, out);
    } else if (op.code == Opcode::Insert) {
      expand_insertion(op, out);
    } else if (op.code == Opcode::MmaFScaled) {
      expand_scaled_mma(op, out);
    } else if (op.code == Opcode::AliasFence || op.code == Opcode::LaunchDependents ||
               op.code == Opcode::WaitForPrerequisites) {
      // A kernel waits for earlier launches before its first access, and each array has one address, so these
      // only pass on their token.
      out.add(Opcode::JoinTokens, op.operands[0] ? op.operands : std::vector<Value>{});
    } else if (op.code != Opcode::Reduce ||
               !(expand_float_reduction(op, out) || expand_integer_sum(op, out))) {
      return false;
    }
    out.replace_results_of(op);
    return true;
  });
}

}  // namespace anytile::transform
