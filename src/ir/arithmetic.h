// The meaning of the element-wise operations, shared by `check` and by constant folding.
//
// Where Tile IR leaves a result undefined, anytile picks one, and every backend gives it:
//  - division and remainder by zero give 0, and the most negative integer over -1 wraps;
//  - a shift by the width or more shifts every bit out;
//  - a float converts to the nearest integer in range, and NaN to 0; but to an i1 it is `x != 0`, which
//    cuTile's conversion to bool relies on.
#pragma once

#include <array>

#include "ir/function.h"

namespace anytile::ir {

/// One element of the result of the element-wise `op`, from the bit patterns of its operands.
uint64_t evaluate(const Function& function, const Op& op, const std::array<uint64_t, 3>& operands);

/// What an atomic update leaves in memory that held `old`.
uint64_t updated_atomically(const Op& op, Scalar scalar, uint64_t old, uint64_t first, uint64_t second);

}  // namespace anytile::ir
