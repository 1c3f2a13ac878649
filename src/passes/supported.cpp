#include "ir/support.h"
#include "passes/message_log.h"
#include "passes/passes.h"
#include "passes/views.h"

namespace anytile::passes {

void require_supported(const ir::Function& function) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::Print) require_valid_format(function, op);
    if (op.is_access() && ir::bit_width(function.type(accessed_tile(op)).scalar()) == 4)
      fail(
          "{}: an array of 4-bit elements is not supported yet; pass its bytes, and use ct.unpack_from_bytes",
          to_string(op.location));
  });
}

}  // namespace anytile::passes
