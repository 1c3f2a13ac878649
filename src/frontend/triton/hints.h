// `tl.multiple_of`, as assumptions. Kernels often promise more than is true, and get away with it because
// Triton uses a promise only to align vectors. So no more than that is assumed here.
#pragma once

#include "frontend/triton/step.h"

namespace anytile::triton {

/// `value`, with what the attribute `key` says of its divisibility, if it is among `attributes`.
Value with_hint(transform::Rewriter& out, Value value, const Attributes& attributes, std::string_view key);

/// A hint about a tile is about the first element of each contiguous run. This finds those runs, once the
/// kernel is whole.
void settle_hints(ir::Function& kernel);

}  // namespace anytile::triton
