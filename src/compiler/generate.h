// The whole compiler: a pure function from IR and a target to source text and a launch plan.
#pragma once

#include "codegen/generated_kernel.h"
#include "transform/passes.h"

namespace anytile::codegen {

class Inspector;

GeneratedKernel generate(ir::Function function, const Target& target, const transform::Dump& dump = {},
                         Inspector* inspector = nullptr);

}  // namespace anytile::codegen
