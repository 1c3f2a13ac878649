// Estimates of launches, and tuning by them for a GPU that is not here.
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

/// As `tune`, but nothing runs and nothing is stored.
std::vector<Trial> rank(std::span<const Candidate* const> candidates, const codegen::Target& target,
                        std::span<const Choices> choices, void* stream);

}  // namespace anytile::runtime
