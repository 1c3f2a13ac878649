// Fusion through reductions. Row-wise operations on a large tile are strip-mined together, a few rows at a
// time, so that what one writes is still in L1 when the next reads it.
#pragma once

#include <set>

#include "analysis/views.h"

namespace anytile::codegen::cpu {

struct Strip {
  int64_t rows, height;            ///< The tiles' first extent, and the rows of one strip.
  std::vector<const ir::Op*> ops;  ///< In one IR block. No operation between them uses their results.
  std::set<ir::Value> private_results = {};  ///< Nothing reads them afterwards, so `height` rows are enough.
};

std::vector<Strip> find_strips(const analysis::Dataflow& dataflow);

}  // namespace anytile::codegen::cpu
