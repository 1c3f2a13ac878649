#include "frontend/triton/step.h"

#include <charconv>

#include "support/support.h"

namespace anytile::triton {

Descriptor::Descriptor(const Values& values) {
  if (values.size() < 4) fail("needs a tensor descriptor");
  const auto rank = (std::ssize(values) - 2) / 2;
  base = values.front();
  extents.assign(values.begin() + 1, values.begin() + 1 + rank);
  strides.assign(values.begin() + 1 + rank, values.end() - 1);
  pads_with_nan = values.back();
}

Values Descriptor::make(Value base, std::span<const Value> extents, std::span<const Value> strides,
                        Value pads_with_nan) {
  Values values{base};
  values.insert(values.end(), extents.begin(), extents.end());
  values.insert(values.end(), strides.begin(), strides.end());
  values.push_back(pads_with_nan);
  return values;
}

const Values& Step::all_of(size_t operand) const {
  if (operand >= operands.size()) fail("has too few operands");
  return operands[operand];
}

Value Step::operator[](size_t operand) const {
  if (all_of(operand).size() != 1) fail("does not take a tensor descriptor there");
  return operands[operand][0];
}

const ir::Type& Step::named_type() const {
  if (op.types.empty()) fail("lacks its type");
  return op.types.back().tile;
}

int64_t Step::integer(std::string_view attribute) const { return integer_in(op.attribute(attribute)); }

Value placeholder(transform::Rewriter& out, const ir::Type& type) {
  const Value zeros = out.make(
      Opcode::Constant, {}, ir::Type::tile(type.element.is_pointer ? Scalar::I64 : type.scalar(), type.shape),
      {{Attr::Values, ir::Integers{0}}});
  return type.element.is_pointer ? out.make(Opcode::IntToPtr, {zeros}, type) : zeros;
}

Value side_by_side(transform::Rewriter& out, std::span<const Value> columns) {
  const ir::Type column = out.type(columns[0]);
  if (columns.size() == 1) return out.reshape(columns[0], {column.size(), 1});
  const size_t half = columns.size() / 2;
  return out.make(Opcode::Cat,
                  {side_by_side(out, columns.first(half)), side_by_side(out, columns.last(half))},
                  ir::Type::tile(column.element, {column.size(), std::ssize(columns)}), {{Attr::Axis, 1}});
}

Value column_of(transform::Rewriter& out, Value tile, int64_t columns, int64_t number) {
  const ir::Type type = out.type(tile);
  const int64_t rows = type.size() / columns;
  if (columns > 1)
    tile = out.make(
        Opcode::Extract,
        {out.reshape(tile, {rows, columns}), out.constant(Scalar::I32, 0), out.constant(Scalar::I32, number)},
        ir::Type::tile(type.element, {rows, 1}));
  return out.reshape(tile, {rows});
}

int64_t integer_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), number);
  if (status != std::errc() || end != text.end()) fail("needs an integer, not {:?}", text);
  return number;
}

size_t choice_of(std::string_view word, std::initializer_list<std::string_view> known) {
  const auto* found = std::ranges::find(known, word);
  if (found == known.end()) fail("has {:?}, where anytile knows {}", word, fmt::join(known, ", "));
  return found - known.begin();
}

}  // namespace anytile::triton
