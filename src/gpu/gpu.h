#pragma once

#include "codegen/generated_kernel.h"
#include "codegen/inspector.h"
#include "transform/passes.h"

namespace anytile::codegen::gpu {

/// CUDA C++ or OpenCL C, from one lowering.
GeneratedKernel generate(const ir::Function& given, const Target& target, const transform::Dump& dump,
                         Inspector* inspector);

}  // namespace anytile::codegen::gpu
