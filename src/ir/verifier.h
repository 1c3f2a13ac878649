#pragma once

#include <functional>

#include "ir/function.h"

namespace anytile::ir {

/// Throws `Error` unless all of this holds; everything downstream relies on it.
///
///  - Each value is defined once, before its uses, in the same block or an enclosing one.
///  - Tile extents are powers of two within the limits of type.h. Parameters are scalars.
///  - Each operation has the operands, results, attributes and regions that the table gives it,
///    with types that fit its rule.
///  - Each block ends in its only terminator, whose operands match what receives them.
///  - Views do not pass through control flow, so each can be traced to the operations that made it.
void verify(const Function& function);

/// Checks the types of an operation of a GPU's IR, and returns true; or leaves it to the tile IR's rule.
using TypeRule = std::function<bool(const Op&)>;

/// The same for a GPU's IR. The tile IR's rules do not see layouts.
void verify(const Function& function, const TypeRule& own_rule);

}  // namespace anytile::ir
