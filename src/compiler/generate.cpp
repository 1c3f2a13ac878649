#include "compiler/generate.h"

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "ir/text.h"
#include "support/float_mode.h"
#include "support/support.h"
#include "transform/static_memory.h"

namespace anytile::codegen {

GeneratedKernel generate(ir::Function function, const Target& target, const transform::Dump& dump,
                         Inspector* inspector) {
  const DefaultFloatMode mode;  // Passes fold constants.
  transform::require_supported(function, target.dialect == Dialect::Cuda);
  gpu::LaunchSetup setup;
  if (target.is_standalone) {
    transform::print_on_device(function);
    setup.static_memory = transform::hoist_static_memory(function);
  }
  transform::optimise(function, dump);
  setup.fastest_axis = transform::order_blocks(function);
  if (dump) dump("order-blocks", ir::print(function));
  GeneratedKernel kernel = target.dialect == Dialect::C
                               ? cpu::generate(function, target, inspector)
                               : gpu::generate(function, target, setup, dump, inspector);
  if (!target.is_standalone) kernel.plan.fastest_axis = setup.fastest_axis;
  function.body.arguments.resize(function.body.arguments.size() - setup.static_memory.size());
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
