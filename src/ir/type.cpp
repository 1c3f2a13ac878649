#include "ir/type.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "support/support.h"

namespace anytile::ir {
namespace {

std::string to_string(const Shape& shape) {
  std::vector<std::string> parts;
  for (const int64_t n : shape) parts.push_back(n == kDynamic ? "?" : std::to_string(n));
  return fmt::format("[{}]", fmt::join(parts, ","));
}

}  // namespace

int64_t size_of(const Shape& shape) {
  // Unsigned, because a reader asks before the verifier has refused a shape that overflows.
  return static_cast<int64_t>(std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies<>()));
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape coordinates_of(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) coordinates[axis] = index % shape[axis];
  return coordinates;
}

int64_t Type::size() const { return size_of(shape); }

uint64_t Type::padding_bits() const {
  constexpr std::array<double, 5> kValues{0.0, -0.0, NAN, INFINITY, -INFINITY};
  if (padding.value_or(Padding::Zero) == Padding::Zero) return 0;
  const double value = kValues[static_cast<size_t>(*padding)];
  // e5m2 has infinities, though no conversion gives one. They follow its largest numbers.
  return encode_float(scalar(), value) + (scalar() == Scalar::F8E5M2 && std::isinf(value));
}

std::string to_string(const Type& type) {
  const std::string element = type.element.is_pointer ? fmt::format("ptr<{}>", name_of(type.scalar()))
                                                      : std::string(name_of(type.scalar()));
  if (type.is_token()) return "token";
  std::string tile = type.shape.empty() ? element : element + to_string(type.shape);
  if (type.is_tile() && type.layout)
    return fmt::format("{}<registers [{}] lanes [{}] warps [{}]>", tile,
                       fmt::join(type.layout->registers.bases, ","), fmt::join(type.layout->lanes.bases, ","),
                       fmt::join(type.layout->warps.bases, ","));
  if (type.is_tile()) return tile;
  if (type.is_shared())
    return fmt::format("shared<{} offsets [{}]>", tile, fmt::join(type.offsets.bases, ","));
  if (type.kind == Type::Kind::Registers) return fmt::format("registers<{}>", tile);
  if (type.kind == Type::Kind::Buffer) return "buffer";
  if (type.kind == Type::Kind::Pipeline) return "pipeline";
  if (type.kind == Type::Kind::TensorMap) return "tensor_map";
  const std::string tensor =
      fmt::format("{}{} strides {}", element, to_string(type.extents), to_string(type.strides));
  if (type.kind == Type::Kind::TensorView) return fmt::format("tensor<{}>", tensor);
  std::string options =
      type.padding ? fmt::format(" padding {}", kPaddingNames[static_cast<size_t>(*type.padding)]) : "";
  if (!type.steps.empty()) options += " steps " + to_string(type.steps);
  if (type.sparse_axis) options += fmt::format(" sparse {}", *type.sparse_axis);
  return fmt::format("partition<{} tile {} order {}{}>", tensor, to_string(type.shape), to_string(type.order),
                     options);
}

}  // namespace anytile::ir
