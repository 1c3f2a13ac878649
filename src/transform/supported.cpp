#include "analysis/views.h"
#include "support/support.h"
#include "transform/message_format.h"
#include "transform/passes.h"

namespace anytile::transform {

void require_supported(const ir::Function& function, bool runs_ptx) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::Assembly && !runs_ptx)
      fail("{}: inline PTX runs only on the cuda backend; write it with tile operations",
           to_string(op.location));
    if (op.attrs.has(ir::Attr::OnDevice) || op.attrs.has(ir::Attr::Spins))
      fail("{}: this {} is from a dump for tileiras; give the kernel as it was before",
           to_string(op.location), op.name());
    if (op.code == ir::Opcode::Print) require_valid_format(function, op);
    if (op.is_atomic() && ir::bit_width(function.type(analysis::accessed_tile(op)).scalar()) == 4)
      fail("{}: an access to 4-bit elements cannot be atomic; work on their bytes", to_string(op.location));
  });
}

void require_short_chains(const ir::Function& function) {
  constexpr int kMaxChain = 10000;
  ir::ValueMap<int> lengths(function);
  ir::walk(function.body, [&](const ir::Op& op) {
    if ((op.family() > ir::Family::Rearrange && op.code != ir::Opcode::Extract) ||
        function.type(op.result()).size() == 1)
      return;
    int& length = lengths[op.result()];
    for (const ir::Value operand : op.operands) length = std::max(length, lengths[operand] + 1);
    if (length > kMaxChain)
      fail("{}: this tile ends a chain of more than {} operations; use a loop instead of unrolling",
           to_string(op.location), kMaxChain);
  });
}

}  // namespace anytile::transform
