#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// The shared memory that a scheduled kernel's tiles take at once.
struct SharedBudget {
  int64_t least_bytes = 0;  ///< If its pipelines have their fewest stages.
  // Of the pipelines of innermost loops.
  int64_t least_stages = 1, stage_bytes = 0;

  /// How many stages those can have. Zero if the kernel does not fit.
  int64_t stages_in(int64_t room) const {
    return room < least_bytes ? 0 : least_stages + (room - least_bytes) / std::max<int64_t>(stage_bytes, 1);
  }
};

SharedBudget shared_budget(const KernelAnalysis& kernel);

}  // namespace anytile::gpu
