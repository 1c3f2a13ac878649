#include "codegen/generate.h"

#include "codegen/cpu/cpu.h"
#include "codegen/gpu/gpu.h"
#include "ir/support.h"
#include "ir/text.h"

namespace anytile::codegen {

GeneratedKernel generate(ir::Function function, const Target& target, const passes::Dump& dump) {
  passes::require_supported(function);
  passes::optimise(function, dump);
  const size_t fastest_axis = passes::order_blocks(function);
  if (dump) dump("order-blocks", ir::print(function));
  GeneratedKernel kernel =
      target.dialect == Dialect::C ? cpu::generate(function, target) : gpu::generate(function, target, dump);
  kernel.plan.fastest_axis = fastest_axis;
  for (const ir::Value parameter : function.body.arguments)
    kernel.plan.parameter_bytes.push_back(function.type(parameter).element.bytes());
  if (!dump) return kernel;
  dump("source", kernel.source);
  if (!kernel.notes.empty()) dump("notes", fmt::format("{}\n", fmt::join(kernel.notes, "\n")));
  return kernel;
}

}  // namespace anytile::codegen
