#include "ir/launch.h"

#include <algorithm>
#include <cstdlib>

namespace anytile::ir {

bool ArrayLayout::empty() const {
  for (size_t axis = 0; axis < rank(); ++axis)
    if (extent(axis) == 0) return true;
  return false;
}

ByteRange ArrayLayout::range() const {
  if (empty()) return {};
  ByteRange range{address(), address() + element_bytes_};
  for (size_t axis = 0; axis < rank(); ++axis)
    (stride(axis) < 0 ? range.begin : range.end) += (extent(axis) - 1) * stride(axis) * element_bytes_;
  return range;
}

std::vector<size_t> ArrayLayout::axes_by_stride() const {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < rank(); ++axis)
    if (extent(axis) > 1) axes.push_back(axis);
  std::ranges::sort(axes, {}, [&](size_t axis) { return std::abs(stride(axis)); });
  return axes;
}

bool ArrayLayout::may_overlap_itself() const {
  if (empty()) return false;
  // Each axis must step over all that the axes with smaller strides reach.
  for (size_t axis = 0; axis < rank(); ++axis) {
    int64_t reach = 0;
    for (size_t other = 0; other < rank(); ++other)
      if (other != axis && std::abs(stride(other)) <= std::abs(stride(axis)))
        reach += (extent(other) - 1) * std::abs(stride(other));
    if (extent(axis) > 1 && std::abs(stride(axis)) <= reach) return true;
  }
  return false;
}

}  // namespace anytile::ir
