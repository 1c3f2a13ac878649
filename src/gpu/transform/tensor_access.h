// Which accesses to views TMA can do, and with what boxes.
#pragma once

#include <variant>

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// Whether the host can write the extent of this axis into a tensor map, and its coordinates have 32 bits.
bool has_host_extent(const KernelAnalysis& kernel, const analysis::ViewAxis& axis);

/// A view as a tensor map describes it.
struct TensorAccess {
  ir::Integers
      order;  ///< The tile axis of each axis of the map: the contiguous one, the tile's other, the rest.
  bool is_known_to_host = true;
  /// The parameter that the map starts at, if the host knows only that and the strides. The device gives the
  /// rest as coordinates.
  std::optional<size_t> displaced_from = {};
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
