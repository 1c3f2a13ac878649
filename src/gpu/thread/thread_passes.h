// The passes on the thread IR, in the order of pipeline.cpp.
#pragma once

#include "gpu/pass_context.h"

namespace anytile::gpu {

/// Gives each pipeline its stages and each buffer its offset, reusing memory between buffers that are not
/// live together. Buffers and register arrays that do not fit on the chip go to a workspace in global memory.
void allocate_memory(ir::Function& program, PassContext& context);

/// Gives a kernel that is not yet persistent its tile blocks: one for each CTA, or a loop over them if there
/// is a workspace, which only so many CTAs can have.
void number_tile_blocks(ir::Function& program, PassContext& context);

/// Puts a barrier before each operation that could race with an earlier one of another thread: through shared
/// bytes that one of them writes, or through global accesses that are ordered. Buffers that share memory race
/// too.
void insert_barriers(ir::Function& program, PassContext& context);

/// For a standalone target, has the kernel do for itself what our launcher would do for it.
void make_standalone(ir::Function& program, PassContext& context);

}  // namespace anytile::gpu
