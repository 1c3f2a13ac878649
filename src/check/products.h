#pragma once

#include "check/tile.h"

namespace anytile::check {

/// A matrix product, with its taints. `bounds_error` is for a comparison.
void multiply(const ir::Function& function, const ir::Op& op, Operands operands, bool bounds_error,
              Tile& result);

}  // namespace anytile::check
