#include "codegen/generate.h"

#include "codegen/cpu/cpu.h"
#include "codegen/gpu/gpu.h"
#include "ir/float_mode.h"
#include "ir/support.h"
#include "ir/text.h"

namespace anytile::codegen {

std::string to_string(const Note& note, std::string_view kernel) {
  return fmt::format("{}: {}, because {}", note.location.empty() ? kernel : ir::to_string(note.location),
                     note.what, note.why.reason);
}

GeneratedKernel generate(ir::Function function, const Target& target, const passes::Dump& dump,
                         Inspector* inspector) {
  const DefaultFloatMode mode;  // Passes fold constants.
  passes::require_supported(function);
  passes::optimise(function, dump);
  const size_t fastest_axis = passes::order_blocks(function);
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
