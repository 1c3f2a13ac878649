// Lays an MMA's operands out as its microkernel reads them, or finds them in the thread's cache of packed
// operands.
#pragma once

#include "cpu/context.h"
#include "cpu/microkernel.h"
#include "cpu/operand_reuse.h"

namespace anytile::codegen::cpu {

struct MmaOperand {
  const ir::Op& mma;
  size_t number;  ///< 0 for A, and 1 for B.
  const Microkernel& kernel;
  Expr batch;
  const CachedOperand* cached;
};

/// A pointer to the packed operand. Up to `capacity` of them stay valid together, and this is the one at
/// `place` among them.
Expr packed_operand(Context& context, const MmaOperand& operand, int64_t capacity, const Expr& place);

}  // namespace anytile::codegen::cpu
