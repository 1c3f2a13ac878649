#include <numeric>

#include "frontend/cpp/recorder.h"
#include "ir/type_rules.h"

namespace anytile::language {

std::string to_string(const Extents& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

void check_shape(const Extents& shape) {
  if (shape.size() > ir::kMaxRank) refuse("a tile has at most {} axes", ir::kMaxRank);
  int bits = 0;
  for (const int64_t extent : shape) {
    if (!is_power_of_two(extent))
      refuse("the extents of a tile must be powers of two, and these are {}", to_string(shape));
    bits += exponent_of(extent);
  }
  if (bits > exponent_of(ir::kMaxTileElements))
    refuse("a tile of shape {} has more than {} elements", to_string(shape), ir::kMaxTileElements);
}

size_t checked_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) refuse("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Extents common_shape(const Values& values) {
  Extents common;
  for (const Value value : values) {
    const Extents before = common, own = shape_of(value);
    if (own.size() > common.size()) common.insert(common.begin(), own.size() - common.size(), 1);
    auto extent = common.end() - std::ssize(own);
    for (const int64_t mine : own) {
      if (mine != 1 && *extent != 1 && mine != *extent)
        refuse("the shapes {} and {} do not broadcast together", to_string(before), to_string(own));
      *extent = std::max(*extent, mine);
      ++extent;
    }
  }
  return common;
}

Values as_indices(const Values& indices, DType least) {
  const bool is_wide = std::ranges::any_of(indices, [](Value index) {
    return index.type == DType::Int64 || index.type == DType::UInt32 || index.type == DType::UInt64;
  });
  Values converted;
  for (const Value index : indices) converted.push_back(convert(index, is_wide ? DType::Int64 : least));
  return converted;
}

}  // namespace anytile::language

namespace anytile::detail {
namespace {

using ir::Attr;
using ir::Opcode;
using language::check_shape;
using language::make;
using language::refuse;
using language::to_string;

/// The result holds the elements of the first operand, which may be pointers.
Value rearrange(Opcode code, const Values& operands, const Extents& shape, ir::Attributes attrs = {}) {
  check_shape(shape);
  return make(code, operands, ir::Type::tile(language::recorder().type(operands[0]).element, shape),
              operands[0].type, std::move(attrs));
}

Values with_slice_index(Values operands, const Values& index, const Extents& slice, const Extents& whole) {
  if (!std::ranges::equal(slice, whole, std::less_equal<>()))
    refuse("a tile of shape {} has no slice of shape {}", to_string(whole), to_string(slice));
  for (const Value along : index) operands.push_back(convert(along, DType::Int32));
  return operands;
}

}  // namespace

Extents shape_of(Value x) { return language::recorder().type(x).shape; }

int64_t extent_of(Value x, int axis) {
  const Extents shape = shape_of(x);
  return shape[language::checked_axis(axis, shape.size())];
}

Value iota(DType type, int64_t length) {
  check_shape({length});
  if (!language::bits_of(length - 1, type))
    refuse("{} cannot count to {}", language::name_of(type), length - 1);
  return convert(make(Opcode::Iota, {}, is_integer(type) ? type : DType::Int32, {length}), type);
}

Value reshape(Value x, Extents shape) {
  const Extents old = shape_of(x), wanted = shape;
  if (shape == old) return x;
  const auto rest = std::ranges::find(shape, -1);
  if (rest != shape.end()) *rest = 1;
  check_shape(shape);
  if (rest != shape.end()) *rest = ir::size_of(old) / ir::size_of(shape);
  if (ir::size_of(shape) != ir::size_of(old))
    refuse("a tile of shape {} cannot be reshaped to {}", to_string(old), to_string(wanted));
  return rearrange(Opcode::Reshape, {x}, shape);
}

Value broadcast(Value x, const Extents& shape) {
  Extents own = shape_of(x);
  if (own.size() < shape.size()) own.insert(own.begin(), shape.size() - own.size(), 1);
  if (!std::ranges::equal(own, shape, [](int64_t from, int64_t to) { return from == to || from == 1; }))
    refuse("a tile of shape {} does not broadcast to {}", to_string(shape_of(x)), to_string(shape));
  x = reshape(x, own);
  return own == shape ? x : rearrange(Opcode::Broadcast, {x}, shape);
}

Value expand_dims(Value x, int axis) {
  Extents shape = shape_of(x);
  shape.insert(shape.begin() + static_cast<int64_t>(language::checked_axis(axis, shape.size() + 1)), 1);
  return reshape(x, shape);
}

Value permute(Value x, const Extents& order) {
  const Extents old = shape_of(x);
  Extents axes, shape;
  for (const int64_t axis : order) {
    axes.push_back(static_cast<int64_t>(language::checked_axis(axis, old.size())));
    shape.push_back(old[axes.back()]);
  }
  if (!ir::is_permutation(axes, old.size()))
    refuse("the order {} does not name each axis once", to_string(order));
  return rearrange(Opcode::Permute, {x}, shape, {{Attr::Permutation, axes}});
}

Value transpose(Value x, int axis0, int axis1) {
  Extents order(shape_of(x).size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[language::checked_axis(axis0, order.size())],
            order[language::checked_axis(axis1, order.size())]);
  return permute(x, order);
}

Value concatenate(Value x, Value y, int axis) {
  Extents shape = shape_of(x);
  if (shape != shape_of(y))
    refuse("cat needs tiles of one shape, and these are {} and {}", to_string(shape), to_string(shape_of(y)));
  const size_t along = language::checked_axis(axis, shape.size());
  shape[along] *= 2;
  return rearrange(Opcode::Cat, {x, y}, shape, {{Attr::Axis, static_cast<int64_t>(along)}});
}

Value extract(Value x, const Values& index, const Extents& shape) {
  return rearrange(Opcode::Extract, with_slice_index({x}, index, shape, shape_of(x)), shape);
}

Value insert(Value x, const Values& index, Value slice) {
  return rearrange(Opcode::Insert, with_slice_index({slice, x}, index, shape_of(slice), shape_of(x)),
                   shape_of(x));
}

Value pack(Value x) {
  const int width = ir::bit_width(language::scalar_of(x.type));
  const int64_t bytes = ir::size_of(shape_of(x)) * width / 8;
  if (bytes == 0) refuse("one 4-bit element does not fill a byte");
  check_shape({bytes});
  return make(width == 8 ? Opcode::Bitcast : Opcode::Pack, {reshape(x, {-1})}, DType::UInt8, {bytes});
}

Value unpack(Value bytes, DType type) {
  const int width = ir::bit_width(language::scalar_of(type));
  const int64_t count = extent_of(bytes, 0) * 8 / width;
  if (count == 0) refuse("{} bytes do not make a {}", extent_of(bytes, 0), language::name_of(type));
  check_shape({count});
  return make(width == 8 ? Opcode::Bitcast : Opcode::Unpack, {bytes}, type, {count});
}

}  // namespace anytile::detail
