#include "anytile/buffer.h"

#include <cstdlib>

#include "platform/gpu/stream.h"
#include "runtime/launch/device.h"
#include "support/support.h"

namespace anytile::detail {

size_t checked_axis(int axis, size_t rank) {
  const auto count = static_cast<int>(rank);
  if (axis < -count || axis >= count) fail("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

void check_slice(int64_t start, int64_t stop, int64_t step, int64_t extent) {
  if (start < 0 || stop < start || stop > extent || step < 1)
    fail("an axis of {} elements has no slice from {} to {} in steps of {}", extent, start, stop, step);
}

std::shared_ptr<void> allocate(Device device, std::span<const int64_t> shape, size_t element_bytes,
                               bool is_pinned) {
  constexpr size_t kAlignment = 256;  // as on a GPU, so that a kernel is specialised alike
  auto bytes = static_cast<int64_t>(element_bytes);
  for (const int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      fail("no buffer can have the shape [{}]", fmt::join(shape, ", "));
  if (const auto gpu = runtime::place_of(device).gpu) return platform::allocate(*gpu, bytes, is_pinned);
  size_t space = bytes + kAlignment;
  void* first = std::calloc(space, 1);
  if (!first) fail("cannot allocate {} bytes on the host", bytes);
  std::shared_ptr<void> owner(first, std::free);
  return {std::move(owner), std::align(kAlignment, bytes, first, space)};
}

}  // namespace anytile::detail
