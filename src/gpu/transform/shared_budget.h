#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// The shared memory that a scheduled kernel's tiles take at once, if its pipelines have their fewest stages.
int64_t least_shared_bytes(const KernelAnalysis& kernel);

}  // namespace anytile::gpu
