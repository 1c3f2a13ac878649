#pragma once

#include "gpu/thread/thread_program.h"

namespace anytile::codegen::gpu {

/// Puts a barrier before each statement that could race with an earlier one of another thread: through
/// shared bytes that one of them writes, or through global accesses that tokens order. Runs after
/// allocation, because buffers that share memory race too. Turns are given up if a barrier falls within one.
void place_barriers(ThreadProgram& program);

}  // namespace anytile::codegen::gpu
