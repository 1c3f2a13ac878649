#include "runtime/specialisation.h"

#include <algorithm>

namespace anytile::runtime {
namespace {

ArrayTraits own_traits(const ir::ArrayLayout& array) {
  ArrayTraits traits;
  const auto fills_vectors = [&](int64_t elements) {
    return elements % (ArrayTraits::kVectorBytes / array.element_bytes()) == 0;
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

}  // namespace

std::vector<ArrayTraits> traits_of(const ir::Signature& signature, ir::Arguments arguments) {
  std::vector<ArrayTraits> all;
  all.reserve(signature.arrays.size());
  for (const ir::ArrayParameter& array : signature.arrays) {
    const ir::ArrayLayout layout(array, arguments);
    const ir::ByteRange range = layout.range();
    ArrayTraits& traits = all.emplace_back(own_traits(layout));
    traits.overlap_group = all.size() - 1;
    for (size_t earlier = 0; earlier + 1 < all.size(); ++earlier) {
      if (!range.overlaps(ir::ArrayLayout(signature.arrays[earlier], arguments).range())) continue;
      traits.overlaps_another = all[earlier].overlaps_another = true;
      const auto [kept, merged] = std::minmax({traits.overlap_group, all[earlier].overlap_group});
      for (ArrayTraits& member : all)
        if (member.overlap_group == merged) member.overlap_group = kept;
    }
  }
  return all;
}

}  // namespace anytile::runtime
