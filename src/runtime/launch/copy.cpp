#include <cstring>

#include "runtime/launch/queue.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

using detail::Argument;

struct Axis {
  int64_t extent, from_step, to_step;  ///< The steps are in bytes.
};

ir::Shape extents_of(const Argument& array) {
  ir::Shape extents;
  for (size_t axis = 0; axis < array.rank; ++axis) extents.push_back(array.extent(axis));
  return extents;
}

ir::Shape strides_of(const Argument& array, const ir::Shape& shape) {
  return array.is_container() ? ir::row_major_strides(shape)
                              : ir::Shape(array.strides, array.strides + array.rank);
}

/// From the innermost, which is a run of bytes. Axes that continue one another are merged.
std::vector<Axis> merged_axes(const Argument& from, const Argument& to, const ir::Shape& shape) {
  const auto bytes = static_cast<int64_t>(from.element_bytes);
  const ir::Shape from_strides = strides_of(from, shape), to_strides = strides_of(to, shape);
  std::vector<Axis> axes, merged{{bytes, 1, 1}};
  for (size_t i = 0; i < shape.size(); ++i)
    if (shape[i] > 1) axes.push_back({shape[i], from_strides[i] * bytes, to_strides[i] * bytes});
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.to_step); });
  for (const Axis& axis : axes) {
    Axis& inner = merged.back();
    if (axis.from_step == inner.extent * inner.from_step && axis.to_step == inner.extent * inner.to_step)
      inner.extent *= axis.extent;
    else
      merged.push_back(axis);
  }
  return merged;
}

template <typename Visit>
void for_each_position(std::span<const Axis> axes, uint64_t from, uint64_t to, const Visit& visit) {
  if (axes.empty()) return visit(from, to);
  for (int64_t i = 0; i < axes.back().extent; ++i)
    for_each_position(axes.first(axes.size() - 1), from + i * axes.back().from_step,
                      to + i * axes.back().to_step, visit);
}

/// Takes out the longest axis that the driver can step along by itself.
Axis take_rows(std::vector<Axis>& axes, int64_t run) {
  const auto usable_extent = [&](const Axis& axis) {
    return std::min(axis.from_step, axis.to_step) >= run &&
                   std::max(axis.from_step, axis.to_step) <= INT32_MAX
               ? axis.extent
               : 0;
  };
  const auto longest = std::ranges::max_element(axes, {}, usable_extent);
  if (longest == axes.end() || usable_extent(*longest) == 0) return {1, run, run};
  const Axis rows = *longest;
  axes.erase(longest);
  return rows;
}

}  // namespace

void copy(const Queue& queue, const Argument& from, const Argument& to) {
  for (const Argument* array : {&from, &to})
    if (const char* fault = fault_of(*array))
      fail("the {} of a copy {}", array == &from ? "source" : "target", fault);
  const ir::Shape from_shape = extents_of(from), to_shape = extents_of(to),
                  &shape = from.is_container() ? to_shape : from_shape;
  if (from.is_container() || to.is_container() ? ir::size_of(from_shape) != ir::size_of(to_shape)
                                               : from_shape != to_shape)
    fail("cannot copy an array of shape [{}] to one of shape [{}]", fmt::join(from_shape, ", "),
         fmt::join(to_shape, ", "));
  if (ir::size_of(shape) == 0) return;

  std::vector<Axis> axes = merged_axes(from, to, shape);
  const int64_t run = axes.front().extent;
  axes.erase(axes.begin());
  const auto source = reinterpret_cast<uint64_t>(from.data), target = reinterpret_cast<uint64_t>(to.data);
  const std::optional<platform::Gpu> from_gpu = place_of(from.device).gpu, to_gpu = place_of(to.device).gpu;
  if (!from_gpu && !to_gpu) {
    if (queue.gpu) queue.gpu->synchronize();
    return for_each_position(axes, source, target, [&](uint64_t a, uint64_t b) {
      std::memmove(reinterpret_cast<void*>(b), reinterpret_cast<const void*>(a), run);
    });
  }

  const platform::Stream stream = queue.gpu ? *queue.gpu : platform::Stream(from_gpu ? *from_gpu : *to_gpu);
  for (const std::optional<platform::Gpu>& gpu : {from_gpu, to_gpu})
    if (gpu && gpu->vendor != stream.gpu().vendor)
      fail("{} cannot reach the memory of {}; copy by way of the host", to_string(stream.gpu()),
           to_string(*gpu));
  const platform::StreamScope scope = stream.enter();
  const Axis rows = take_rows(axes, run);
  for_each_position(axes, source, target, [&](uint64_t a, uint64_t b) {
    scope.enqueue_copy(
        {{a, rows.from_step, from_gpu.has_value()}, {b, rows.to_step, to_gpu.has_value()}, run, rows.extent});
  });
  if (!queue.gpu) stream.synchronize();
}

}  // namespace anytile::runtime
