#pragma once

#include "codegen/generate.h"

namespace anytile::codegen::cpu {

/// C that runs a range of blocks on the calling thread.
GeneratedKernel generate(const ir::Function& function, const Target& target, Inspector* inspector);

}  // namespace anytile::codegen::cpu
