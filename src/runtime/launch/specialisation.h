#pragma once

#include "ir/launch.h"

namespace anytile::runtime {

/// What a kernel is compiled to assume about one array. Arrays that differ here need another compilation,
/// so this holds only what selects faster instructions. The masks have a bit for each axis.
struct ArrayTraits {
  static constexpr int kVectorBytes = 16;

  uint32_t unit_strides = 0;
  uint32_t vector_strides = 0;  ///< Multiples of kVectorBytes.
  uint32_t vector_extents = 0;
  /// The lowest number among the arrays that this one overlaps, directly or not, its own included.
  uint32_t overlap_group = 0;
  bool is_aligned = false;  ///< To kVectorBytes. Never said of an empty array, which TMA cannot describe.
  bool overlaps_another = false;
  bool overlaps_itself = false;
  bool has_negative_stride = false;
};

/// By array. A list's first array gets the traits that all its arrays share, and overlaps itself if any two
/// of them overlap.
std::vector<ArrayTraits> traits_of(const ir::Signature& signature, ir::Arguments arguments);

}  // namespace anytile::runtime
