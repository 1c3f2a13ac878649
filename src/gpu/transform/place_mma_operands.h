#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// Whether `mma` should take A from registers, rather than from shared memory.
bool keeps_a_in_registers(const KernelAnalysis& kernel, const Target& target, const Op& mma);

}  // namespace anytile::gpu
