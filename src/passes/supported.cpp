#include "ir/support.h"
#include "passes/message_log.h"
#include "passes/passes.h"
#include "passes/views.h"

namespace anytile::passes {
namespace {

[[noreturn]] void refuse(const ir::Op& op, std::string_view feature, std::string_view cure) {
  fail("{}: {} is not supported yet; {}", to_string(op.location), feature, cure);
}

}  // namespace

void require_supported(const ir::Function& function) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::GetGlobal || op.code == ir::Opcode::Alloca)
      refuse(op, fmt::format("the operation '{}'", op.name()), "pass that memory as an array argument");
    if (op.code == ir::Opcode::Print) require_valid_format(function, op);
    if (op.is_access() && ir::bit_width(function.type(accessed_tile(op)).scalar()) == 4)
      refuse(op, "an array of 4-bit elements", "pass its bytes, and use ct.unpack_from_bytes");
  });
}

}  // namespace anytile::passes
