// Operations that make tiles of indices, or move elements about.
#include "frontend/triton/step.h"
#include "ir/type_rules.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using transform::Rewriter;

/// Of a tile that compares each index with each position. Past this, a slice at a time does.
constexpr int64_t kLargestComparison = 1 << 14;

Value make_range(const Step& step) {
  const int64_t start = step.integer("start");
  const Value row = step.out.make(Opcode::Iota, {}, step.named_type());
  return start == 0 ? row : step.out.binary(Opcode::AddI, row, step.out.constant(Scalar::I32, start));
}

Value make_permutation(const Step& step) {
  const auto order = step.op.attributes.find("order");
  if (order == step.op.attributes.end()) fail("lacks its order");
  ir::Integers axes;
  for (const std::string& axis : order->second.items) axes.push_back(integer_in(axis));
  return step.out.make(Opcode::Permute, {step[0]}, step.named_type(), {{Attr::Permutation, std::move(axes)}});
}

ir::Shape with_axis(ir::Shape shape, size_t axis, int64_t extent) {
  shape.insert(shape.begin() + static_cast<int64_t>(axis), extent);
  return shape;
}

Value make_join(const Step& step) {
  const ir::Shape shape = step.type(0).shape, part = with_axis(shape, shape.size(), 1);
  return step.out.make(Opcode::Cat, {step.out.reshape(step[0], part), step.out.reshape(step[1], part)},
                       step.named_type(), with(Attr::Axis, shape.size()));
}

std::vector<Values> make_split(const Step& step) {
  const ir::Type& half = step.named_type();
  std::vector<Values> halves;
  for (const int64_t which : {0, 1}) {
    std::vector<Value> operands(half.rank() + 1, step.out.constant(Scalar::I32, 0));
    operands[0] = step[0];
    operands.push_back(step.out.constant(Scalar::I32, which));
    const Value part = step.out.make(Opcode::Extract, operands,
                                     ir::Type::tile(half.element, with_axis(half.shape, half.rank(), 1)));
    halves.push_back({step.out.reshape(part, half.shape)});
  }
  return halves;
}

/// Adds up `terms(out, slice, length)` over `count` positions, which it takes `length` at a time. Each time
/// gives a tile of type `total`.
template <typename Terms>
Value sum_over_slices(Rewriter& out, const ir::Type& total, int64_t count, const Terms& terms) {
  const int64_t length = std::clamp<int64_t>(kLargestComparison / total.size(), 1, count);
  const Value zero = out.constant(Scalar::I32, 0);
  if (length == count) return terms(out, zero, length);
  ir::Block body;
  Rewriter inner(out.function(), body);
  inner.stand_for(out.last());
  const Value slice = inner.add_argument(ir::Type::tile(Scalar::I32)), before = inner.add_argument(total);
  inner.add(Opcode::Continue, {inner.binary(Opcode::AddI, before, terms(inner, slice, length))});
  return out.add(Opcode::For,
                 {zero, out.constant(Scalar::I32, count / length), out.constant(Scalar::I32, 1),
                  out.make(Opcode::Constant, {}, total, {{Attr::Values, ir::Integers{0}}})},
                 {total}, {}, {std::move(body)})[0];
}

Value slice_of(Rewriter& out, Value tile, size_t axis, Value slice, int64_t length) {
  ir::Type type = out.type(tile);
  if (std::exchange(type.shape[axis], length) == length) return tile;
  std::vector<Value> operands(1 + type.rank(), out.constant(Scalar::I32, 0));
  std::tie(operands[0], operands[1 + axis]) = std::pair(tile, slice);
  return out.make(Opcode::Extract, operands, type);
}

/// Each result is the sum, as integers, of the one element whose position is its index.
Value make_gather(const Step& step) {
  const ir::Type source = step.type(0), indices = step.type(1);
  const auto axis = static_cast<size_t>(step.integer("axis"));
  if (axis >= source.rank() || indices.rank() != source.rank() || source.rank() == ir::kMaxRank ||
      source.element.is_pointer)
    fail("needs numbers and indices that both have its axis");
  const Scalar bits = transform::integer_like(source.scalar());
  const Value integers = step.out.convert(Opcode::Bitcast, step[0], bits),
              wanted = step.out.resize(step[1], Scalar::I32, false);
  const auto terms = [&](Rewriter& out, Value slice, int64_t length) {
    const Value part = slice_of(out, integers, axis, slice, length),
                first = out.binary(Opcode::MulI, slice, out.constant(Scalar::I32, length)),
                positions = out.along(out.binary(Opcode::AddI, out.iota(Scalar::I32, length), first),
                                      axis + 1, source.rank() + 1),
                is_wanted =
                    out.compare(ir::Predicate::Equal,
                                out.reshape(wanted, with_axis(indices.shape, axis + 1, 1)), positions);
    const Value picked = out.select(is_wanted, out.reshape(part, with_axis(out.type(part).shape, axis, 1)),
                                    out.constant(bits, 0));
    return out.reduce(Opcode::OrI, picked, static_cast<int64_t>(axis) + 1, 0);
  };
  return step.out.convert(
      Opcode::Bitcast,
      sum_over_slices(step.out, ir::Type::tile(bits, indices.shape), source.shape[axis], terms),
      source.scalar());
}

Value make_histogram(const Step& step) {
  const ir::Type& counts = step.named_type();
  if (counts.rank() != 1 || step.type(0).rank() != 1 || counts.scalar() != Scalar::I32)
    fail("needs a row of integers");
  Value values =
      step.out.resize(step[0], step.type(0).scalar() == Scalar::I64 ? Scalar::I64 : Scalar::I32, false);
  const Scalar scalar = step.out.type(values).scalar();
  if (const Value mask = step.maybe(1)) values = step.out.select(mask, values, step.out.constant(scalar, -1));
  return sum_over_slices(
      step.out, counts, step.type(0).size(), [&](Rewriter& out, Value slice, int64_t length) {
        const Value is_in_bin =
            out.compare(ir::Predicate::Equal, out.along(slice_of(out, values, 0, slice, length), 1, 2),
                        out.along(out.iota(scalar, counts.size()), 0, 2));
        return out.reduce(Opcode::AddI, out.resize(is_in_bin, Scalar::I32, false), 1, 0);
      });
}

Value make_grid_query(const Step& step, Opcode code) {
  return step.out.add(
      code, {}, std::vector(3, ir::Type::tile(Scalar::I32)))[choice_of(step.op.word(0), {"x", "y", "z"})];
}

}  // namespace

std::optional<std::vector<Values>> translate_rearrangement(const Step& step) {
  const std::string& name = step.op.name;
  if (name == "tt.get_program_id") return only(make_grid_query(step, Opcode::BlockId));
  if (name == "tt.get_num_programs") return only(make_grid_query(step, Opcode::GridSize));
  if (name == "tt.make_range") return only(make_range(step));
  if (name == "tt.splat" || name == "tt.broadcast")
    return only(step.out.broadcast(step[0], step.named_type().shape));
  if (name == "tt.reshape" || name == "tt.expand_dims")
    return only(step.out.reshape(step[0], step.named_type().shape));
  if (name == "tt.unsplat") return only(step.out.reshape(step[0], {}));
  if (name == "tt.trans") return only(make_permutation(step));
  if (name == "tt.cat")
    return only(step.out.make(Opcode::Cat, {step[0], step[1]}, step.named_type(), with(Attr::Axis, 0)));
  if (name == "tt.join") return only(make_join(step));
  if (name == "tt.split") return make_split(step);
  if (name == "tt.gather") return only(make_gather(step));
  if (name == "tt.histogram") return only(make_histogram(step));
  return std::nullopt;
}

}  // namespace anytile::triton
