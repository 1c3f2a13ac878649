// 4-bit elements lie two to a byte, the first in the low half. A pointer to one becomes an i64 that counts
// half bytes, so code generators see only accesses to whole bytes.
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

bool points_to_nibbles(const Type& type) {
  return type.is_tile() && type.element.is_pointer && ir::bit_width(type.scalar()) == 4;
}

Value from_bytes(Rewriter& out, Value address) {
  if (out.type(address).element.is_pointer) address = out.convert(Opcode::PtrToInt, address, Scalar::I64);
  return out.binary(Opcode::ShlI, address, out.constant(Scalar::I64, 1));
}

Value to_bytes(Rewriter& out, Value nibbles, ir::Element element) {
  const Value bytes = out.binary(Opcode::ShrI, nibbles, out.constant(Scalar::I64, 1));
  return element.is_pointer ? out.make(Opcode::IntToPtr, {bytes}, Type::tile(element, out.type(bytes).shape))
                            : bytes;
}

void rewrite_access(const Op& op, Rewriter& out) {
  const Type tile = out.type(analysis::accessed_tile(op)), bytes = Type::tile(Scalar::I8, tile.shape);
  const auto byte = [&](int64_t n) { return out.constant(Scalar::I8, n); };
  const Value pointers = to_bytes(out, op.operands[0], {Scalar::I8, true}), mask = analysis::access_mask(op);
  const Value half = out.binary(Opcode::AndI, out.resize(op.operands[0], Scalar::I8, false), byte(1)),
              shift = out.binary(Opcode::ShlI, half, byte(2));
  const auto in_place = [&](Value elements) {
    const Value bits = out.resize(out.convert(Opcode::Bitcast, elements, Scalar::I4), Scalar::I8, false);
    return out.binary(Opcode::ShlI, bits, shift);
  };
  if (op.code == Opcode::LoadPtr) {
    const Value padding = analysis::masked_result(op) ? in_place(analysis::masked_result(op)) : Value{};
    const Value loaded =
        out.add(Opcode::LoadPtr, {pointers, mask, padding, op.token()}, {bytes, Type::token()}, op.attrs)[0];
    out.replace_results_of({op.code, {}, {loaded, op.results[1]}});
    out.convert(Opcode::Bitcast, out.resize(out.binary(Opcode::ShrI, loaded, shift), Scalar::I4, false),
                tile.scalar());
    return out.replace_results_of({op.code, {}, {op.result()}});
  }
  // A store needs atomics, because another thread may write the other half of the byte.
  const auto update = [&](ir::AtomicMode mode, Value bits, Value token) {
    return out.add(Opcode::AtomicRmw, {pointers, bits, mask, token}, {bytes, Type::token()},
                   {{Attr::AtomicMode, static_cast<int64_t>(mode)},
                    {Attr::Semantics, static_cast<int64_t>(ir::Semantics::Relaxed)}})[1];
  };
  const Value cleared = update(ir::AtomicMode::And, out.binary(Opcode::ShrI, byte(0xf0), shift), op.token());
  out.add(Opcode::JoinTokens, {update(ir::AtomicMode::Or, in_place(analysis::accessed_tile(op)), cleared)});
  out.replace_results_of(op);
}

/// Whether `op` was replaced.
bool rewrite_op(const Op& op, const ir::Function& original, Rewriter& out) {
  const auto is_nibbles = [&](const std::vector<Value>& values) {
    return !values.empty() && values[0] && points_to_nibbles(original.type(values[0]));
  };
  const bool takes = is_nibbles(op.operands), gives = is_nibbles(op.results);
  if (takes && op.is_access()) {
    rewrite_access(op, out);
    return true;
  }
  if (takes && op.code == Opcode::Offset) {
    out.binary(Opcode::AddI, op.operands[0], out.resize(op.operands[1], Scalar::I64, true));
  } else if (takes && op.code == Opcode::MakeTensorView) {  // Only its shape is still used.
    std::vector<Value> operands = op.operands;
    operands[0] = to_bytes(out, operands[0], original.type(operands[0]).element);
    out.add(op.code, operands);
  } else if (op.family() == ir::Family::Convert && (takes || gives)) {
    const Value bytes =
        takes ? to_bytes(out, op.operands[0], original.type(op.result()).element) : op.operands[0];
    if (gives) from_bytes(out, bytes);
  } else {
    return false;
  }
  out.replace_results_of(op);
  return true;
}

}  // namespace

void address_nibbles(ir::Function& function) {
  if (std::ranges::none_of(function.types, points_to_nibbles)) return;
  const ir::Function original = function;
  for (Type& type : function.types)
    if (points_to_nibbles(type)) type.element = {Scalar::I64};
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    for (size_t i = 0; &op == &original.body.ops.front() && i < original.body.arguments.size(); ++i) {
      const Value parameter = original.body.arguments[i];
      if (!points_to_nibbles(original.type(parameter))) continue;
      from_bytes(out, function.body.arguments[i] = function.new_value(original.type(parameter)));
      out.replace_results_of({op.code, {}, {parameter}});
    }
    return rewrite_op(op, original, out);
  });
}

}  // namespace anytile::transform
