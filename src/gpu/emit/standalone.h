// A *standalone* CUDA kernel is launched by NVIDIA's launchers for Tile IR. They give it one CTA for each
// tile block, a block of (1, 1, 1), no dynamic shared memory, and only its own parameters.
//
// So it states its own size, and makes its tensor maps itself. Those and its workspace lie in a *slot* of a
// table in the module, which a CTA locks while it runs. Concurrent launches therefore keep apart.
#pragma once

#include "codegen/emit/lowering.h"

namespace anytile::gpu {

/// Of shared memory, beyond what the passes allocate.
constexpr int64_t kStandaloneSharedBytes = 16;

/// The definitions that precede the kernel.
std::string standalone_globals(const ir::Function& program);

/// The kernel's attributes, in place of `__launch_bounds__`, which cannot stand beside a block size.
std::string standalone_bounds(int64_t threads, int64_t occupancy);

/// The first statements of the kernel. They define what a launch would otherwise pass, and `shared`.
void write_standalone_prologue(codegen::Lowering& out);

}  // namespace anytile::gpu
