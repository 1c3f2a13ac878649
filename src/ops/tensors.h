// Views of tensors. None of these touches an element, and none checks its axes.
#pragma once

#include "anytile/ops.h"

namespace anytile::ops {

using detail::DType;
using detail::Extents;

/// Leaves room for a kernel to count past the end of an axis in 32 bits.
constexpr int64_t kMaxExtent = INT32_MAX - (int64_t{1} << 20);

/// The type's name, as NumPy and PyTorch spell it.
std::string_view name_of(DType type);
int64_t bytes_of(DType type);
inline bool is_fp8(DType type) { return type == DType::Float8E4M3FN || type == DType::Float8E5M2; }
/// "float32 [2, 3]"
std::string describe(DType type, const Extents& shape);

inline Extents shape_of(const Tensor& x) { return {x.extents.begin(), x.extents.begin() + x.rank}; }
/// All but the last `count` extents.
inline Extents leading_shape(const Tensor& x, int count) {
  return {x.extents.begin(), x.extents.begin() + x.rank - count};
}
int64_t size_of(const Tensor& x);
/// Nothing if the two do not broadcast together.
std::optional<Extents> common_shape(Extents a, Extents b);

Tensor dense(const void* data, DType type, const Extents& shape, Device device);

// Given a null tensor, each of these returns one.

/// With a new axis, along which the elements repeat.
Tensor with_axis(Tensor x, int position, int64_t extent = 1);
/// At one index of an axis, which is dropped.
Tensor at_index(Tensor x, int axis, int64_t index = 0);
Tensor sliced(Tensor x, int axis, int64_t start, int64_t count, int64_t step = 1);
Tensor swapped(Tensor x, int axis0 = -2, int axis1 = -1);
Tensor moved(Tensor x, int from, int to);
/// Splits an axis into two, of which the first has extent `outer`.
Tensor divided(Tensor x, int axis, int64_t outer);
/// Null if `x` does not broadcast to `shape`.
Tensor broadcast(Tensor x, const Extents& shape);
/// Merges the axes from `first` up to `end`. Null if the strides do not allow it.
Tensor merged(Tensor x, int first, int end);

/// Whether one of its last two axes is contiguous, and all its runs along that start at a multiple of 16
/// bytes.
bool is_aligned_matrix(const Tensor& x);
bool may_overlap(const Tensor& a, const Tensor& b);
bool is_same_view(const Tensor& a, const Tensor& b);

/// For a kernel that takes `kept` leading axes, on tensors that share `leading` of them. Merges what axes it
/// can, and calls `launch` for each index of the rest, with `tensors` set to that part.
void for_each_part(std::span<Tensor> tensors, int leading, int kept, const std::function<void()>& launch);

/// As `for_each_part`, but passes the part of each tensor to `launch`.
template <typename Launch, std::same_as<Tensor>... T>
void in_parts(int leading, int kept, const Launch& launch, const T&... tensors) {
  std::array parts{tensors...};
  for_each_part(parts, leading, kept, [&] { std::apply(launch, parts); });
}

}  // namespace anytile::ops
