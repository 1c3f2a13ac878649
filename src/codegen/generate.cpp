#include "codegen/generate.h"

#include "codegen/cpu/cpu.h"
#include "codegen/gpu/gpu.h"
#include "ir/support.h"

namespace anytile::codegen {

GeneratedKernel generate(ir::Function function, const Target& target, const passes::Dump& dump) {
  passes::require_supported(function);
  passes::optimise(function, dump);
  GeneratedKernel kernel =
      target.dialect == Dialect::C ? cpu::generate(function, target) : gpu::generate(function, target, dump);
  for (const ir::Value parameter : function.body.arguments)
    kernel.plan.parameter_bytes.push_back(function.type(parameter).element.bytes());
  if (!dump) return kernel;
  dump("source", kernel.source);
  if (!kernel.notes.empty()) dump("notes", fmt::format("{}\n", fmt::join(kernel.notes, "\n")));
  return kernel;
}

}  // namespace anytile::codegen
