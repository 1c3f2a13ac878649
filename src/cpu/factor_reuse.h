// Which packed factors a thread keeps for its later blocks.
//
// A factor that is made of stable loads and of numbers fixed for the launch is the same whenever those loads
// are. So it is packed into a slot that remembers where they read. The slots are in lines, with one slot for
// each trip of the loop around the load; blocks whose factors differ take different lines.
#pragma once

#include "analysis/memory_effects.h"
#include "analysis/views.h"

namespace anytile::codegen::cpu {

/// Where blocks share factors along both x and y, they go in bands this wide along x.
constexpr int64_t kBand = 4;

struct KeptFactor {
  std::vector<const ir::Op*> loads;          ///< The largest first.
  const ir::Op* loop = nullptr;              ///< Its counter picks the slot.
  std::vector<ir::Value> line_indices = {};  ///< Their sum picks the line.
  int64_t lines = 1, slots_in_line = 1;
  /// A bit for each axis of the grid. Nothing is kept unless the grid has several blocks along one of them.
  /// With none, the factor may repeat in any grid.
  uint8_t repeats_along = 0;
};

struct FactorReuse {
  /// By product and operand.
  std::map<std::pair<const ir::Op*, size_t>, KeptFactor> kept;
  bool in_bands = false;
};

FactorReuse plan_factor_reuse(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects);

}  // namespace anytile::codegen::cpu
