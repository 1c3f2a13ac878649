// Fusion through reductions. Operations that treat each row of a large tile by itself go through it together,
// a few rows at a time, so that what one writes is still in L1 when the next reads it.
#pragma once

#include <set>

#include "analysis/views.h"

namespace anytile::codegen::cpu {

struct Strip {
  int64_t rows, height;                      ///< The tiles' first extent, and how much of it goes at a time.
  std::vector<const ir::Op*> ops;            ///< Of one block. Those between them do not use their results.
  std::set<ir::Value> private_results = {};  ///< Nothing reads them afterwards, so `height` rows are enough.
};

std::vector<Strip> find_strips(const analysis::Dataflow& dataflow);

}  // namespace anytile::codegen::cpu
