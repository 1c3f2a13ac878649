// An MMA with few rows uses each element of B only a few times, so packing B would cost more than the
// multiplication. Here B is read where it lies, or computed in registers, in whichever order it has in
// memory.
#pragma once

#include "cpu/context.h"

namespace anytile::codegen::cpu {

bool suits_direct_mma(const Context& context, const ir::Op& mma);

/// Adds the product to `sums`, a row-major buffer of f32, in at least its first `wanted_rows`.
void multiply_directly(Context& context, const ir::Op& mma, const Buffer& sums, const Expr& wanted_rows);

}  // namespace anytile::codegen::cpu
