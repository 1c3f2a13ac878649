// Chooses a layout for every held tile.
//
// Tiles that meet element by element, or through control flow, form a group with one layout. Loads,
// stores and products propose layouts for their group. So does each broadcast, transpose or reduction
// that links it to a group that is already decided. Groups are decided from the largest down, and take
// the proposal that costs least in memory traffic and conversions.
#pragma once

#include <map>

#include "gpu/transform/schedule.h"

namespace anytile::codegen::gpu {

struct LayoutAssignment {
  std::map<ir::Value, Layout> tiles;
  /// The layout that each load, store, reduction, scan and product works in.
  std::map<const ir::Op*, Layout> operations;
};

LayoutAssignment assign_layouts(const KernelAnalysis& kernel, const Schedule& schedule);

}  // namespace anytile::codegen::gpu
