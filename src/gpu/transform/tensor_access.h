// Which accesses to views TMA can do, and with what boxes.
#pragma once

#include <variant>

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// A view that is a run of an argument along one axis, and has the argument's other extents and its strides.
struct Slice {
  Value array;
  size_t axis;
  analysis::Dimension start;
};

std::optional<Slice> as_slice(const KernelAnalysis& kernel, const analysis::View& view);

/// A view as a tensor map describes it.
struct TensorAccess {
  ir::Integers
      order;  ///< The tile axis of each axis of the map: the contiguous one, the tile's other, the rest.
  bool is_known_to_host = true;
  std::optional<int64_t> sliced_axis = {};  ///< Of the map, if the host's map is for any slice along it.
};

/// Or why TMA cannot reach the view of `access`.
std::variant<TensorAccess, Obstacle> describe_to_tma(const KernelAnalysis& kernel, const Target& target,
                                                     const Op& access);

/// Whether an iteration of `loop` may have another `view` than the one before.
bool view_varies_in(const analysis::Dataflow& dataflow, const Op& loop, Value view);

/// What one TMA instruction moves.
struct Box {
  int64_t inner = 1, outer = 1;
  int64_t swizzle_bytes = 0;

  ir::Attributes attributes(const TensorAccess& access) const;
};

/// The largest box with which TMA can fill a shared tile of this type, if there is one.
std::optional<Box> largest_box(const ir::Type& shared, const TensorAccess& access);

}  // namespace anytile::gpu
