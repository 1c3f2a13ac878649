#include "runtime/launch/specialisation.h"

#include <algorithm>
#include <memory_resource>

namespace anytile::runtime {
namespace {

ArrayTraits own_traits(const ir::ArrayLayout& array) {
  ArrayTraits traits;
  const auto fills_vectors = [&](int64_t elements) {
    return static_cast<uint64_t>(elements) * array.element_bytes() % ArrayTraits::kVectorBytes == 0;
  };
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    traits.unit_strides |= static_cast<uint32_t>(array.stride(axis) == 1) << axis;
    traits.vector_strides |= static_cast<uint32_t>(fills_vectors(array.stride(axis))) << axis;
    traits.vector_extents |= static_cast<uint32_t>(fills_vectors(array.extent(axis))) << axis;
    traits.has_negative_stride |= array.stride(axis) < 0;
  }
  traits.is_aligned = array.address() % ArrayTraits::kVectorBytes == 0 && !array.empty();
  traits.overlaps_itself = array.may_overlap_itself();
  return traits;
}

/// What holds for both of two arrays.
ArrayTraits common_traits(ArrayTraits a, const ArrayTraits& b) {
  a.unit_strides &= b.unit_strides;
  a.vector_strides &= b.vector_strides;
  a.vector_extents &= b.vector_extents;
  a.is_aligned &= b.is_aligned;
  a.overlaps_itself |= b.overlaps_itself;
  a.has_negative_stride |= b.has_negative_stride;
  return a;
}

}  // namespace

std::vector<ArrayTraits> traits_of(const ir::Signature& signature, ir::Arguments arguments) {
  struct Placed {
    ir::ByteRange range;
    uint32_t owner;  ///< The array itself, or the first of its list.
  };
  const std::vector<ir::ArrayParameter>& arrays = signature.arrays;
  std::vector<ArrayTraits> all(arrays.size());
  std::array<std::byte, 512> room;  // so that a launch with few arrays need not allocate for this
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<Placed> placed(&memory);
  placed.reserve(arrays.size());
  for (uint32_t i = 0, owner = 0; i < arrays.size(); ++i) {
    if (arrays[i].origin() != arrays[owner].origin()) owner = i;
    const ir::ArrayLayout layout(arrays[i], arguments);
    all[owner] = owner == i ? own_traits(layout) : common_traits(all[owner], own_traits(layout));
    all[owner].overlap_group = owner;
    placed.push_back({layout.range(), owner});
  }

  std::ranges::sort(placed, {}, [](const Placed& array) { return array.range.begin; });
  const Placed* farthest = nullptr;
  for (const Placed& array : placed) {
    if (farthest && farthest->range.overlaps(array.range)) {
      ArrayTraits &a = all[farthest->owner], &b = all[array.owner];
      (&a == &b ? a.overlaps_itself : a.overlaps_another) = true;
      b.overlaps_another |= &a != &b;
      const uint32_t kept = std::min(a.overlap_group, b.overlap_group),
                     merged = std::max(a.overlap_group, b.overlap_group);
      for (size_t i = 0; kept != merged && i < all.size(); ++i)
        if (all[i].overlap_group == merged) all[i].overlap_group = kept;
    }
    if (!farthest || array.range.end > farthest->range.end) farthest = &array;
  }
  return all;
}

}  // namespace anytile::runtime
