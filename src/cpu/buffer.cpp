#include "cpu/buffer.h"

#include "support/support.h"

namespace anytile::codegen::cpu {

using fmt::format;

Expr Buffer::at(const Coordinates& coordinates) const {
  return format("{}[{}]", pointer, position(coordinates, strides));
}

std::optional<size_t> Buffer::contiguous_axis(const ir::Shape& shape) const {
  for (size_t axis = shape.size(); axis-- > 0;)
    if (shape[axis] > 1 && strides[axis] == "1") return axis;
  return std::nullopt;
}

bool Buffer::is_row_major(const ir::Shape& shape, size_t first) const {
  const std::vector<Expr> dense = strides_of(shape);
  for (size_t axis = first; axis < shape.size(); ++axis)
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  return true;
}

std::vector<Expr> strides_of(const ir::Shape& shape, std::optional<size_t> inner) {
  std::vector<Expr> strides(shape.size());
  int64_t stride = inner ? shape[*inner] : 1;
  for (size_t axis = shape.size(); axis-- > 0;)
    strides[axis] = axis == inner ? "1" : std::to_string(std::exchange(stride, stride * shape[axis]));
  return strides;
}

Expr position(const Coordinates& coordinates, const std::vector<Expr>& strides) {
  std::vector<Expr> terms;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (coordinates[axis] != "0")
      terms.push_back(strides[axis] == "1" ? coordinates[axis]
                                           : format("{} * {}", coordinates[axis], strides[axis]));
  return terms.empty() ? "0" : format("{}", fmt::join(terms, " + "));
}

size_t last_axis(const ir::Shape& shape) {
  size_t axis = std::max<size_t>(shape.size(), 1) - 1;
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

Coordinates Run::at(const Expr& offset) const {
  Coordinates coordinates = first;
  if (offset != "0")
    coordinates[axis] = first[axis] == "0" ? offset : format("({} + {})", first[axis], offset);
  return coordinates;
}

}  // namespace anytile::codegen::cpu
