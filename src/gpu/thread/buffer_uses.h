#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

/// Calls `visit(buffer)` for each buffer among the operands of `op`.
template <typename Visitor>
void for_each_buffer(const ir::Function& program, const Op& op, const Visitor& visit) {
  for (const Value operand : op.operands)
    if (operand && program.type(operand).kind == ir::Type::Kind::Buffer) visit(operand);
}

inline int64_t launched_threads(const ir::Function& program) {
  return program.attrs.integers(Attr::Threads)[0];
}

}  // namespace anytile::gpu
