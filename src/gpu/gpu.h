#pragma once

#include "codegen/generated_kernel.h"
#include "codegen/inspector.h"
#include "gpu/pass_context.h"
#include "transform/passes.h"

namespace anytile::gpu {

/// With a `dump`, it also verifies the result of each pass.
codegen::GeneratedKernel generate(const ir::Function& given, const codegen::Target& target,
                                  const LaunchSetup& setup, const transform::Dump& dump,
                                  codegen::Inspector* inspector);

}  // namespace anytile::gpu
