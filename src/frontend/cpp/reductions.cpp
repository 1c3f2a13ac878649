#include <cmath>

#include "frontend/cpp/recorder.h"

namespace anytile::detail {
namespace {

using ir::Attr;
using ir::Opcode;
using language::refuse;
using language::scalar_of;
using language::to_string;

Number identity_of(Function function, DType type) {
  if (function == Function::Add || function == Function::Multiply) return function == Function::Multiply;
  const bool is_lowest = function == Function::Maximum;
  if (is_float(type)) return is_lowest ? -INFINITY : INFINITY;
  const uint64_t highest = low_bits(ir::bit_width(scalar_of(type)) - is_signed(type));
  return is_lowest ? Number(is_signed(type) ? static_cast<int64_t>(~highest) : 0) : Number(highest);
}

/// Broadcasts an operand along the batch axis of the accumulator, if that has one.
Value batched(Value matrix, const Extents& accumulator) {
  const Extents own = shape_of(matrix);
  return accumulator.size() == 2 ? matrix
                                 : broadcast(matrix, {accumulator[0], own[own.size() - 2], own.back()});
}

}  // namespace

Values combine(const Values& tiles, Along along, std::span<const Number> identities,
               const Combiner& combiner) {
  language::Recorder& out = language::recorder();
  const Here here = out.location();
  Extents shape = language::common_shape(tiles);
  const auto axis = static_cast<int64_t>(language::checked_axis(along.axis, shape.size()));
  const bool is_scan = along.kind == Along::Kind::Scan || along.kind == Along::Kind::ScanInReverse;
  ir::Op op{is_scan ? Opcode::Scan : Opcode::Reduce};
  ir::Integers identity_bits;
  for (size_t i = 0; i < tiles.size(); ++i) {
    op.operands.push_back(out.use(broadcast(tiles[i], shape)));
    const std::optional<uint64_t> bits = language::bits_of(identities[i], tiles[i].type);
    if (!bits)
      refuse("the identity {} does not fit in {}", to_string(identities[i]),
             language::name_of(tiles[i].type));
    identity_bits.push_back(static_cast<int64_t>(*bits));
  }
  op.attrs = {{Attr::Axis, axis}, {Attr::Identities, std::move(identity_bits)}};
  if (along.kind == Along::Kind::ScanInReverse) op.attrs.set(Attr::Reverse, 1);

  ir::Block& body = out.open(language::Scope::Kind::Combiner).block;
  Values arguments(2 * tiles.size());
  for (size_t i = 0; i < tiles.size(); ++i)
    for (const size_t place : {i, tiles.size() + i}) {
      arguments[place] = out.new_value(ir::Type::tile(scalar_of(tiles[i].type)), tiles[i].type);
      body.arguments.push_back(out.use(arguments[place]));
    }
  op.regions.push_back(out.close(Opcode::Yield, combiner(arguments)).block);

  at(here);
  if (!is_scan) shape.erase(shape.begin() + axis);
  Values results;
  for (const Value tile : tiles)
    results.push_back(out.new_value(ir::Type::tile(scalar_of(tile.type), shape), tile.type));
  op.results = out.use(results);
  out.add(std::move(op));
  if (along.kind == Along::Kind::ReduceKeepingAxis)
    for (Value& result : results) result = expand_dims(result, static_cast<int>(axis));
  return results;
}

Value combine(Value x, Along along, Function function, const Maths& options) {
  const Number identity = identity_of(function, x.type);
  return combine({x}, along, {&identity, 1},
                 [&](const Values& pair) { return Values{apply(function, pair, options)}; })[0];
}

Value position_of(Value x, Along along, Function extreme, const Maths& options) {
  const Extents shape = shape_of(x);
  const size_t axis = language::checked_axis(along.axis, shape.size());
  Extents row(shape.size(), 1);
  row[axis] = shape[axis];
  const std::array<Number, 2> identities{identity_of(extreme, x.type), 0};
  return combine(
      {x, reshape(iota(DType::Int32, shape[axis]), row)}, along, identities, [&](const Values& pairs) {
        const Value a = pairs[0], a_at = pairs[1], b = pairs[2], b_at = pairs[3];
        Value wins = apply(extreme == Function::Maximum ? Function::Greater : Function::Less, {a, b});
        Value ties = apply(Function::Equal, {a, b});
        if (is_float(x.type)) {
          const Value a_is_nan = apply(Function::NotEqual, {a, a}),
                      b_is_nan = apply(Function::NotEqual, {b, b});
          wins = apply(Function::Or, {wins, apply(options.propagate_nan ? Function::Greater : Function::Less,
                                                  {a_is_nan, b_is_nan})});
          ties = apply(Function::Or, {ties, apply(Function::And, {a_is_nan, b_is_nan})});
        }
        wins = select(ties, apply(Function::Less, {a_at, b_at}), wins);
        return Values{select(wins, a, b), select(wins, a_at, b_at)};
      })[1];
}

Value multiply_add(Value x, Value y, Value accumulator, const Values& scales, bool fast) {
  const Extents shape = shape_of(accumulator);
  if (extent_of(x, -1) != extent_of(y, -2) || extent_of(x, -2) != extent_of(accumulator, -2) ||
      extent_of(y, -1) != extent_of(accumulator, -1))
    refuse("operands of shapes {} and {} do not multiply to {}", to_string(shape_of(x)),
           to_string(shape_of(y)), to_string(shape));
  Values operands{batched(x, shape), batched(y, shape), accumulator};
  for (const Value scale : scales) operands.push_back(batched(scale, shape));
  ir::Attributes attrs;
  if (!is_float(x.type)) attrs = {{Attr::Signed, is_signed(x.type)}, {Attr::SignedRhs, is_signed(y.type)}};
  if (fast && x.type != DType::Float8E4M3FN && x.type != DType::Float8E5M2)
    refuse("only MMAs of 8-bit floats have fast accumulation");
  if (fast) attrs.set(Attr::FastAccumulation, 1);
  const Opcode code = !scales.empty() ? Opcode::MmaFScaled : is_float(x.type) ? Opcode::MmaF : Opcode::MmaI;
  return language::make(code, operands, accumulator.type, shape, std::move(attrs));
}

Value multiply(Value x, Value y, DType accumulator) {
  const bool x_is_row = shape_of(x).size() == 1, y_is_row = shape_of(y).size() == 1;
  if (x_is_row) x = expand_dims(x, 0);
  if (y_is_row) y = expand_dims(y, 1);
  Extents shape{extent_of(x, -2), extent_of(y, -1)};
  const auto batch = [](Value operand) { return shape_of(operand).size() == 3 ? extent_of(operand, 0) : 0; };
  if (const int64_t count = std::max(batch(x), batch(y))) shape.insert(shape.begin(), count);
  const Value result = multiply_add(x, y, broadcast(language::number(accumulator, 0), shape), {}, false);
  if (x_is_row) shape.erase(shape.end() - 2);
  if (y_is_row) shape.pop_back();
  return convert(reshape(result, shape), x.type);
}

void refuse_axes() { language::refuse("the axes to reduce must be different ones that the tile has"); }

}  // namespace anytile::detail
