#pragma once

#include "ops/call.h"

namespace anytile::ops {

/// Sums along the last axis of `x`, which `out` lacks.
void sum_rows(Call& call, const Tensor& x, const Tensor& out);

}  // namespace anytile::ops
