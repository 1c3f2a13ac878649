#include "analysis/dataflow.h"
#include "gpu/transform/scheduling_passes.h"

namespace anytile::gpu {

void vectorize_atomics(ir::Function& kernel, PassContext& context) {
  if (!context.target.has_tma) return;
  const analysis::Dataflow dataflow(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (op.code != Opcode::AtomicRmw ||
        op.attrs.get<ir::AtomicMode>(Attr::AtomicMode) != ir::AtomicMode::AddF)
      return;
    const int bytes = kernel.type(op.result()).element.bytes();
    if (bytes <= 4 && dataflow.users(op.result()).empty()) op.attrs.set(Attr::Width, kVectorBytes / bytes);
  });
}

}  // namespace anytile::gpu
