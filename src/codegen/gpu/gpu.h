#pragma once

#include "codegen/generate.h"

namespace anytile::codegen::gpu {

/// CUDA C++ or OpenCL C, from one lowering.
GeneratedKernel generate(const ir::Function& given, const Target& target, const passes::Dump& dump,
                         Inspector* inspector);

}  // namespace anytile::codegen::gpu
