#include "compiler/generate.h"

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "ir/text.h"
#include "support/float_mode.h"
#include "support/support.h"

namespace anytile::codegen {

GeneratedKernel generate(ir::Function function, const Target& target, const transform::Dump& dump,
                         Inspector* inspector) {
  const DefaultFloatMode mode;  // Passes fold constants.
  transform::require_supported(function, target.dialect == Dialect::Cuda);
  transform::optimise(function, dump);
  const size_t fastest_axis = target.is_standalone ? 0 : transform::order_blocks(function);
  if (dump) dump("order-blocks", ir::print(function));
  GeneratedKernel kernel = target.dialect == Dialect::C ? cpu::generate(function, target, inspector)
                                                        : gpu::generate(function, target, dump, inspector);
  kernel.plan.fastest_axis = fastest_axis;
  for (const ir::Value parameter : function.body.arguments)
    kernel.plan.parameter_bytes.push_back(function.type(parameter).element.bytes());
  if (!dump) return kernel;
  dump("source", kernel.source);
  std::string notes;
  for (const Note& note : kernel.notes) notes += to_string(note, function.name) + '\n';
  if (!notes.empty()) dump("notes", notes);
  return kernel;
}

}  // namespace anytile::codegen
