#pragma once

#include "gpu/transform/pipeline_plan.h"

namespace anytile::codegen::gpu {

/// Whether each time that the loop around `user` comes to it, every element of `value` surely depends on a
/// new product or staged tile. No compiler can then hoist it. The loop over a resident block's blocks counts
/// too.
bool is_made_anew(const KernelAnalysis& kernel, const PipelinePlan& plan, const ir::Op& user,
                  ir::Value value);

}  // namespace anytile::codegen::gpu
