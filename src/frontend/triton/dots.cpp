// Matrix products.
#include <numeric>

#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using transform::Rewriter;

/// Triton lets FP8 tensor cores add so many terms with their own precision, unless the kernel says fewer.
constexpr int64_t kAnyNumberOfTerms = 1 << 30;

Value make_dot(const Step& step) {
  Rewriter& out = step.out;
  const ir::Type result = step.type(2);
  if (result.element.is_integer())
    return out.make(Opcode::MmaI, {step[0], step[1], step[2]}, result,
                    {{Attr::Signed, 1}, {Attr::SignedRhs, 1}});
  // The modes that imitate f32 with several products get f32 itself.
  const bool is_tf32 = step.type(0).scalar() == Scalar::F32 && step.op.attribute("inputPrecision") == "tf32";
  const auto operand = [&](size_t i) {
    return is_tf32 ? out.convert(Opcode::FToF, step[i], Scalar::TF32) : step[i];
  };
  const bool is_fast = step.type(0).element.bytes() == 1 &&
                       !step.op.attribute("maxNumImpreciseAcc").empty() &&
                       step.integer("maxNumImpreciseAcc") >= kAnyNumberOfTerms;
  return out.make(Opcode::MmaF, {operand(0), operand(1), step[2]}, result,
                  is_fast ? with(Attr::FastAccumulation, true) : ir::Attributes{});
}

Value swap_last_axes(Rewriter& out, Value tile) {
  ir::Type type = out.type(tile);
  ir::Integers order(type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[type.rank() - 2], order.back());
  std::swap(type.shape[type.rank() - 2], type.shape.back());
  return out.make(Opcode::Permute, {tile}, type, {{Attr::Permutation, std::move(order)}});
}

/// Each byte holds two neighbours along the last axis.
Value unpack_halves(Rewriter& out, Value bytes) {
  ir::Shape shape = out.type(bytes).shape;
  const int64_t count = ir::size_of(shape);
  shape.back() *= 2;
  return out.reshape(
      out.make(Opcode::Unpack, {out.reshape(bytes, {count})}, ir::Type::tile(Scalar::F4E2M1FN, {2 * count})),
      shape);
}

/// One operand in `working`, times its scales. K is the last axis of both, and of the result.
Value scaled_operand(const Step& step, Value tile, Value scales, std::string_view side, Scalar working) {
  Rewriter& out = step.out;
  if (step.op.attribute(side) == "e2m1") {
    const bool is_along_k = step.op.attribute(fmt::format("{}_k_pack", side)) != "false";
    tile = is_along_k ? unpack_halves(out, tile)
                      : swap_last_axes(out, unpack_halves(out, swap_last_axes(out, tile)));
  }
  if (!scales) return out.convert(Opcode::FToF, tile, working);
  if (out.type(scales).element.is_integer()) scales = out.convert(Opcode::Bitcast, scales, Scalar::F8E8M0FNU);
  const ir::Shape shape = out.type(tile).shape;
  ir::Shape groups = out.type(scales).shape;
  if (groups.size() != shape.size() || groups.back() > shape.back())
    fail("needs a scale for each group along K");
  groups.push_back(1);
  const Value factors = out.reshape(out.convert(Opcode::FToF, scales, Scalar::F32), groups);
  groups.back() = shape.back() / groups[shape.size() - 1];
  const Value products = out.make(
      Opcode::MulF,
      {out.reshape(out.convert(Opcode::FToF, tile, Scalar::F32), groups), out.broadcast(factors, groups)},
      ir::Type::tile(Scalar::F32, groups));
  return out.convert(Opcode::FToF, out.reshape(products, shape), working);
}

Value make_scaled_dot(const Step& step) {
  const bool scales_a = step.op.scales_after == 1, scales_b = step.operands.size() == (scales_a ? 5 : 4);
  const Value b = step[1 + scales_a], sum = step[step.operands.size() - 1];
  if (step.type(0).rank() < 2 || step.out.type(b).rank() < 2) fail("needs matrices");
  const Scalar working =
      step.op.attribute("lhs") == "fp16" || step.op.attribute("rhs") == "fp16" ? Scalar::F16 : Scalar::BF16;
  const Value left = scaled_operand(step, step[0], scales_a ? step[1] : Value{}, "lhs", working),
              right = scaled_operand(step, swap_last_axes(step.out, b),
                                     scales_b ? step[2 + scales_a] : Value{}, "rhs", working);
  return step.out.make(Opcode::MmaF, {left, swap_last_axes(step.out, right), sum}, step.out.type(sum));
}

}  // namespace

std::optional<std::vector<Values>> translate_dot(const Step& step) {
  if (step.op.name == "tt.dot") return only(make_dot(step));
  if (step.op.name == "tt.dot_scaled") return only(make_scaled_dot(step));
  return std::nullopt;
}

}  // namespace anytile::triton
