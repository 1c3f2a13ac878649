#pragma once

#include "ir/function.h"

namespace anytile::gpu {

/// Throws unless `kernel` is valid IR of that level. In the scheduled IR, the tiles that an operation pairs
/// up must be held by the same threads; only `convert_layout` moves a tile between threads.
void verify(const ir::Function& kernel, ir::Level level);

}  // namespace anytile::gpu
