// Triton writes an early `return` as branches between blocks. They never loop, so they can become nested
// `if`s.
#pragma once

#include <functional>

#include "frontend/triton/step.h"

namespace anytile::triton {

struct BlockReader {
  /// Translates a block with these arguments, and gives the operands of its terminator.
  std::function<std::vector<Values>(const Block&, const std::vector<Values>&, transform::Rewriter&)> read;
  /// Builds a region.
  std::function<ir::Block(const std::function<void(transform::Rewriter&)>&)> nested;
};

/// Adds the body of a function with these `results`, and gives them. What it adds has variables, for
/// `construct_ssa`.
std::vector<Values> structure_branches(const Region& body, const std::vector<Type>& results, bool is_kernel,
                                       transform::Rewriter& out, const BlockReader& reader);

}  // namespace anytile::triton
