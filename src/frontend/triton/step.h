// The translation of operations that have no regions.
#pragma once

#include "frontend/triton/syntax.h"
#include "transform/rewriter.h"

namespace anytile::triton {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

/// What stands for one value of TTIR: a tile, or the numbers of a tensor descriptor.
using Values = std::vector<Value>;

/// A tensor descriptor's `Values` are these, in this order.
struct Descriptor {
  explicit Descriptor(const Values& values);
  static Values make(Value base, std::span<const Value> extents, std::span<const Value> strides,
                     Value pads_with_nan);

  Value base, pads_with_nan;
  Values extents, strides;
};

/// A descriptor of a pointer, and then its extents and strides, with all that Triton demands of them assumed.
Values describe(transform::Rewriter& out, Value base, std::span<const Value> numbers, bool pads_with_nan);

/// One operation, with its operands. What it asks for and the operation lacks is an error.
struct Step {
  const Operation& op;
  transform::Rewriter& out;
  std::vector<Values> operands;

  Value operator[](size_t operand) const;
  /// Absent if there are fewer.
  Value maybe(size_t operand) const { return operand < operands.size() ? (*this)[operand] : Value{}; }
  const Values& all_of(size_t operand) const;
  ir::Type type(size_t operand) const { return out.type((*this)[operand]); }
  /// The last type that the text names.
  const ir::Type& named_type() const;
  int64_t integer(std::string_view attribute) const;
};

/// Zeros, for a variable that has no value yet.
Value placeholder(transform::Rewriter& out, const ir::Type& type);

/// Every `columns`-th element of a tile, from element `number` on, as a row.
Value column_of(transform::Rewriter& out, Value tile, int64_t columns, int64_t number);
/// The matrix that has these rows for its columns.
Value side_by_side(transform::Rewriter& out, std::span<const Value> columns);

int64_t integer_in(std::string_view text);
/// The place of `word` among `known`.
size_t choice_of(std::string_view word, std::initializer_list<std::string_view> known);

template <typename Enumeration>
ir::Attributes with(Attr attr, Enumeration value) {
  return {{attr, static_cast<int64_t>(value)}};
}

/// Each translates the operations of its file, and gives nothing for the others.
std::optional<std::vector<Values>> translate_arithmetic(const Step& step);
std::optional<std::vector<Values>> translate_rearrangement(const Step& step);
std::optional<std::vector<Values>> translate_access(const Step& step);
std::optional<std::vector<Values>> translate_dot(const Step& step);
std::vector<Values> translate_assembly(const Step& step);
/// `function` is the operation's region, on scalars.
std::vector<Values> map_elementwise(const Step& step, const ir::Block& function);
/// A call of `symbol` in NVIDIA's libdevice.
Value translate_libdevice(const Step& step, std::string_view symbol);

inline std::vector<Values> only(Value result) { return {{result}}; }

}  // namespace anytile::triton
