#pragma once

#include "gpu/thread/thread_program.h"
#include "gpu/transform/cost_model.h"

namespace anytile::codegen::gpu {

/// Places the shared buffers, reusing memory between those that are not live together, and gives the
/// TMA channels their stages. What is too large for shared memory or for registers goes to
/// the workspace. Returns false if that would be a buffer that wgmma or TMA uses.
bool allocate_memory(ThreadProgram& program, const Target& target, const Choices& choices,
                     const CostModel& costs);

}  // namespace anytile::codegen::gpu
