#pragma once

#include "transform/rewriter.h"

namespace anytile::triton {

/// Adds a `reduce` or a `scan` whose `combiner` has no identities, as Triton's have none.
std::vector<ir::Value> add_fold(transform::Rewriter& out, ir::Opcode code, std::vector<ir::Value> operands,
                                ir::Attributes attrs, ir::Block combiner);

}  // namespace anytile::triton
