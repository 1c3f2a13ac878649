// Which packed MMA operands a thread caches for its later tile blocks.
//
// An operand that depends only on read-only loads and launch constants is the same whenever those loads read
// the same memory. So it is packed into a cache slot that is tagged with where they read. The slots form
// lines, with one slot for each iteration of the loop around the load; tile blocks whose operands differ use
// different lines.
#pragma once

#include "analysis/memory_effects.h"
#include "analysis/views.h"

namespace anytile::codegen::cpu {

/// The width along x of grouped rasterisation, where tile blocks share operands along both x and y.
constexpr int64_t kRasterGroupWidth = 4;

struct CachedOperand {
  std::vector<const ir::Op*> loads;  ///< The largest first.
  const ir::Op* loop = nullptr;      ///< The number of its iteration picks the slot.
  bool varies_along_x = false;       ///< Neighbouring tile blocks may want different lines.
  int64_t lines = 1, slots_in_line = 1;
  /// A bit for each grid axis along which the operand repeats. It is cached only if the grid has several tile
  /// blocks along one of them. With no bit set, it may repeat in any grid.
  uint8_t repeats_along = 0;
};

struct OperandReuse {
  /// By MMA and operand number.
  std::map<std::pair<const ir::Op*, size_t>, CachedOperand> cached;
  std::set<const ir::Op*> loops;  ///< Of all those.
  bool wants_raster_groups = false;
};

OperandReuse plan_operand_reuse(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects);

}  // namespace anytile::codegen::cpu
