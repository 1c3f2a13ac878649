#include "ops/parameters.h"

namespace anytile::ops {

using ArgumentKind = detail::Argument::Kind;

Arguments::Arguments(uintptr_t kernel) {
  key_.reserve(96);
  erased_.reserve(kMost);
  add_constant(kernel);
}

void Arguments::add_array(const Tensor& array) {
  add_constant(array.type);
  if (!array) return;
  // The stride of an axis with one element is never used, so it should not spoil the alignment.
  auto& strides = strides_.at(erased_.size());
  for (int axis = 0; axis < array.rank; ++axis)
    strides[axis] = array.extent(axis) == 1 ? 0 : array.stride(axis);
  erased_.push_back({.kind = ArgumentKind::Array,
                     .type = array.type,
                     .element_bytes = static_cast<size_t>(bytes_of(array.type)),
                     .data = array.data,
                     .rank = static_cast<size_t>(array.rank),
                     .extents = array.extents.data(),
                     .strides = strides.data(),
                     .device = array.device,
                     .is_read_only = array.is_read_only});
}

void Arguments::add_scalar(DType type, const detail::Number& number) {
  erased_.push_back({.kind = ArgumentKind::Number, .type = type, .number = number});
}

std::vector<detail::Parameter> Arguments::parameters() const {
  using enum detail::Parameter::Kind;
  std::vector<detail::Parameter> parameters;
  for (const detail::Argument& argument : erased_)
    parameters.push_back(
        {argument.kind == ArgumentKind::Array ? Array : Scalar, argument.type, argument.rank});
  return parameters;
}

}  // namespace anytile::ops
