// Gives src/estimate what it needs of a launch: the values of its arrays, and what its machine code takes.
#pragma once

#include "estimate/estimate.h"
#include "runtime/tune/resources.h"
#include "runtime/tune/tuning.h"

namespace anytile::runtime {

/// `function` is what the passes have made of the launch's. Its integer arrays are read after the work of
/// `stream`.
estimate::Work count_work(const Candidate& launch, const ir::Function& function,
                          const codegen::LaunchPlan& plan, void* stream);

/// With no `resources`, the occupancy is guessed.
estimate::Estimate estimate_launch(const Candidate& launch, const codegen::GpuKernelStages& kernel,
                                   const codegen::LaunchPlan& plan, const codegen::Target& target,
                                   const estimate::Work& work, const std::optional<Resources>& resources);

}  // namespace anytile::runtime
