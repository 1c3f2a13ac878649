// The declarations of a standalone CUDA kernel; see gpu/thread/make_standalone.cpp. The sources of several
// such kernels may be joined, and then share their globals.
#pragma once

#include "codegen/emit/prelude.h"
#include "ir/function.h"

namespace anytile::gpu {

/// What comes before the kernel's namespace.
std::string global_definitions(const ir::Function& program);

/// The table of workspaces, `slots`, and its `slot_locks`.
std::string slot_definitions(const ir::Function& program);
/// Waits for a free slot, locks it, and returns its number.
codegen::Helper slot_claiming_helper(const ir::Function& program);

/// In place of `__launch_bounds__`. It makes the launcher's grid count clusters. Other kernels do without it,
/// since even clusters of one CTA start at a quarter of the rate; see `require_block_sizes`.
std::string cluster_bounds(const ir::Function& program);

}  // namespace anytile::gpu
