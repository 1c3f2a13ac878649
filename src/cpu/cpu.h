#pragma once

#include "codegen/generated_kernel.h"
#include "codegen/inspector.h"

namespace anytile::codegen::cpu {

/// Generates C that runs a range of tile blocks on the calling thread.
GeneratedKernel generate(const ir::Function& function, const Target& target, Inspector* inspector);

}  // namespace anytile::codegen::cpu
