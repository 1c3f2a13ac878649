#pragma once

#include "codegen/generated_kernel.h"
#include "gpu/ir/schedule.h"

namespace anytile::gpu {

/// What a finished thread program needs of its launch.
codegen::LaunchPlan launch_plan_of(const ir::Function& program, const codegen::Target& target);

}  // namespace anytile::gpu
