#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

/// The thread IR of a scheduled kernel: what one thread does. Its buffers have no offsets yet, and it lacks
/// the barriers that depend on them.
ir::Function lower_to_threads(const ir::Function& scheduled, const Target& target);

}  // namespace anytile::gpu
