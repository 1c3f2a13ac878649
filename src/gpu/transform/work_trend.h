#pragma once

#include "ir/function.h"

namespace anytile::gpu {

/// Whether the kernel's loops surely have fewer iterations in tile blocks with higher coordinates.
bool work_falls_with_block_id(const ir::Function& kernel);

}  // namespace anytile::gpu
