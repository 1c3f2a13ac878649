#pragma once

#include "check/tile.h"

namespace anytile::check {

/// Computes an MMA, with its taints. `bounds_error` also bounds its error, for a comparison.
void multiply(const ir::Function& function, const ir::Op& op, Operands operands, bool bounds_error,
              Tile& result);

}  // namespace anytile::check
