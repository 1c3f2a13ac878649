// Rewrites that suit a kernel's products to the target's matrix instructions. They run before any analysis.
#pragma once

#include "codegen/target.h"
#include "ir/function.h"

namespace anytile::codegen::gpu {

/// - A load whose tile is only converted to tf32 does that itself, as TMA can. Its result is then tf32 though
///   its view is f32, which the verifier would not accept.
/// - An f16 accumulator is widened for each product, and so are FP8 factors that have no instruction.
/// - a * b becomes (b' * a')' where only that fits: wgmma wants 64 rows, and only its first factor can come
///   from registers, which is the way in for one that is converted or lies the wrong way in memory.
void choose_product_forms(ir::Function& function, const Target& target);

/// Where a loop feeds one product's result into the next, as attention does, delays the second by an
/// iteration. The work between them then has a product to hide behind:
///
///   for j: s = q * k[j]                  s = q * k[0];  p = f(s)
///          p = f(s)             =>       for j > 0: s = q * k[j];  o += p * v[j - 1];  p = f(s)
///          o += p * v[j]                 o += p * v[last]
void rotate_loops(ir::Function& function, int warps);

}  // namespace anytile::codegen::gpu
