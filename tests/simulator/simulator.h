// Runs the thread IR of an NVIDIA GPU with no GPU, warp roles and pipelines included.
//
// It takes every freedom that the hardware has. A warp runs as far as it can before another starts. An
// asynchronous copy spoils its destination at once, and delivers only when something waits for it. A wgmma or
// a TMA store reads its operands only at its wait. So a missing wait or barrier gives a wrong result, or else
// a deadlock, which throws.
#pragma once

#include "codegen/generated_kernel.h"

namespace anytile::simulator {

struct Kernel {
  ir::Function program;
  codegen::LaunchPlan plan;
  codegen::Target target;
};

/// Verifies the result of each pass on the way.
Kernel compile(const ir::Function& function, const codegen::Target& target);

/// Pointers among `arguments` are to the host's memory. The GPU has two multiprocessors.
/// Returns what a standalone kernel prints.
std::string run(const Kernel& kernel, const ir::Grid& grid, std::span<const uint64_t> arguments);

}  // namespace anytile::simulator
