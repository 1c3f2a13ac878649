#pragma once

#include "codegen/gpu/thread_program.h"

namespace anytile::codegen::gpu {

/// Places the shared buffers, reusing memory between those that are not live together, and gives the
/// TMA channels as many stages as fit. What is too large for shared memory or for registers goes to
/// the workspace. Returns false if that would be a buffer that wgmma or TMA uses.
bool allocate_memory(ThreadProgram& program, const Target& target, const Choices& choices);

}  // namespace anytile::codegen::gpu
