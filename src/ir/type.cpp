#include "ir/type.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "ir/support.h"

namespace anytile::ir {
namespace {

std::string to_string(const Shape& shape) {
  std::vector<std::string> parts;
  for (const int64_t n : shape) parts.push_back(n == kDynamic ? "?" : std::to_string(n));
  return fmt::format("[{}]", fmt::join(parts, ","));
}

}  // namespace

int64_t size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

int64_t Type::size() const { return size_of(shape); }

uint64_t Type::padding_bits() const {
  constexpr std::array<double, 5> kValues{0.0, -0.0, NAN, INFINITY, -INFINITY};
  if (padding.value_or(Padding::Zero) == Padding::Zero) return 0;
  return encode_float(scalar(), kValues[static_cast<size_t>(*padding)]);
}

std::string to_string(const Type& type) {
  const std::string element = type.element.is_pointer ? fmt::format("ptr<{}>", name_of(type.scalar()))
                                                      : std::string(name_of(type.scalar()));
  if (type.is_token()) return "token";
  if (type.is_tile()) return type.shape.empty() ? element : element + to_string(type.shape);
  const std::string tensor =
      fmt::format("{}{} strides {}", element, to_string(type.extents), to_string(type.strides));
  if (type.kind == Type::Kind::TensorView) return fmt::format("tensor<{}>", tensor);
  const std::string padding =
      type.padding ? fmt::format(" padding {}", kPaddingNames[static_cast<size_t>(*type.padding)]) : "";
  return fmt::format("partition<{} tile {} order {}{}>", tensor, to_string(type.shape), to_string(type.order),
                     padding);
}

}  // namespace anytile::ir
