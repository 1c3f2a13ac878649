#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// Whether each time that the loop around `user` comes to it, every element of `value` surely depends on a
/// new MMA or a new stage of a pipeline. No compiler can then hoist it.
bool is_made_anew(const KernelAnalysis& kernel, const Op& user, Value value);

}  // namespace anytile::gpu
