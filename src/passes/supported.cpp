#include "ir/support.h"
#include "passes/message_log.h"
#include "passes/passes.h"
#include "passes/views.h"

namespace anytile::passes {

void require_supported(const ir::Function& function) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::Print) require_valid_format(function, op);
    if (op.is_atomic() && ir::bit_width(function.type(accessed_tile(op)).scalar()) == 4)
      fail("{}: an access to 4-bit elements cannot be atomic; work on their bytes", to_string(op.location));
  });
}

}  // namespace anytile::passes
