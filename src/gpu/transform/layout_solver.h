// Chooses a layout for every materialised tile.
//
// Tiles that meet element by element, or through control flow, form a group with one layout. Loads, stores
// and MMAs propose layouts for their group. So does each broadcast, transpose, reduction, `extract` or `cat`
// that links it to a group that is already decided. Groups are decided from the largest down, and take the
// proposal that costs least in memory traffic and conversions.
#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

struct LayoutSolution {
  std::map<Value, Layout> tiles;
  /// The layout that each access, reduction, scan and MMA works in, and that of the parts of a `cat`.
  std::map<const Op*, Layout> operations;
};

LayoutSolution solve_layouts(const KernelAnalysis& kernel, const Target& target);

/// Those that run `block`.
ThreadShape threads_of(const analysis::Dataflow& dataflow, const ir::Block* block);

/// `layout`, with more registers for the positions of a tile of this size that it lacks.
Layout completed(Layout layout, int64_t size);

}  // namespace anytile::gpu
