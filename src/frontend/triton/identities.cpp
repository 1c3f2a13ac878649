#include "frontend/triton/identities.h"

#include <cmath>

#include "support/support.h"

namespace anytile::triton {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

std::optional<uint64_t> identity_of(const ir::Op& op, Scalar scalar) {
  const uint64_t ones = low_bits(ir::bit_width(scalar));
  const bool is_signed = op.attrs.flag(Attr::Signed);
  // An 8-bit float has no room for all of these.
  if (ir::is_float(scalar) && ir::byte_size(scalar) == 1) return std::nullopt;
  switch (op.code) {
    case Opcode::AddF: return ir::encode_float(scalar, -0.0);
    case Opcode::MulF: return ir::encode_float(scalar, 1);
    case Opcode::MaxF: return ir::encode_float(scalar, op.attrs.flag(Attr::PropagateNaN) ? -INFINITY : NAN);
    case Opcode::MinF: return ir::encode_float(scalar, op.attrs.flag(Attr::PropagateNaN) ? INFINITY : NAN);
    case Opcode::AddI:
    case Opcode::OrI:
    case Opcode::XorI: return 0;
    case Opcode::MulI: return 1;
    case Opcode::AndI: return ones;
    case Opcode::MaxI: return is_signed ? ones / 2 + 1 : 0;
    case Opcode::MinI: return is_signed ? ones / 2 : ones;
    default: return std::nullopt;
  }
}

/// If each result is one known operation on its own pair of arguments.
std::optional<ir::Integers> identities_of(const ir::Function& function, const ir::Block& combiner) {
  ir::Integers identities;
  for (const Value result : combiner.ops.back().operands) {
    const auto op = std::ranges::find(combiner.ops, std::vector{result}, &ir::Op::results);
    const std::span pair = std::span(combiner.arguments).subspan(2 * identities.size(), 2);
    if (op == combiner.ops.end() || !std::ranges::is_permutation(op->operands, pair) ||
        op->family() > ir::Family::Integer ||
        function.type(result).element.is_float() != (op->family() == ir::Family::Float))
      return std::nullopt;
    const std::optional<uint64_t> identity = identity_of(*op, function.type(result).scalar());
    if (!identity) return std::nullopt;
    identities.push_back(static_cast<int64_t>(*identity));
  }
  return identities;
}

/// Gives the combiner one more pair, which says whether each side holds elements at all. Zeros are then
/// identities.
void mark_emptiness(ir::Function& function, ir::Block& combiner, const ir::Location& location) {
  std::vector<Value> results = combiner.ops.back().operands;
  combiner.ops.pop_back();
  transform::Rewriter out(function, combiner);
  out.set_location(location);
  const Value has_first = out.add_argument(ir::Type::tile(Scalar::I1)),
              has_second = out.add_argument(ir::Type::tile(Scalar::I1));
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = out.select(has_first, out.select(has_second, results[i], combiner.arguments[2 * i]),
                            combiner.arguments[2 * i + 1]);
  results.push_back(out.binary(Opcode::OrI, has_first, has_second));
  out.add(Opcode::Yield, results);
}

}  // namespace

std::vector<Value> add_fold(transform::Rewriter& out, Opcode code, std::vector<Value> operands,
                            ir::Attributes attrs, ir::Block combiner) {
  const size_t count = operands.size(), axis = attrs.get<size_t>(Attr::Axis);
  if (count == 0 || axis >= out.type(operands[0]).rank() || combiner.ops.back().operands.size() != count)
    fail("needs tiles that have its axis, and a result for each");
  const std::optional<ir::Integers> identities = identities_of(out.function(), combiner);
  if (!identities) {
    operands.push_back(out.broadcast(out.constant(Scalar::I1, 1), out.type(operands[0]).shape));
    mark_emptiness(out.function(), combiner, out.last().location);
  }
  attrs.set(Attr::Identities, identities.value_or(ir::Integers(count + 1, 0)));
  ir::Shape shape = out.type(operands[0]).shape;
  if (code == Opcode::Reduce) shape.erase(shape.begin() + static_cast<int64_t>(axis));
  std::vector<ir::Type> types;
  for (const Value operand : operands) types.push_back(ir::Type::tile(out.type(operand).element, shape));
  std::vector<Value> results = out.add(code, operands, types, std::move(attrs), {std::move(combiner)});
  results.resize(count);
  return results;
}

}  // namespace anytile::triton
