// What cuTile's front end does before it exports a kernel. Kernels written in C++ get it from here.
#pragma once

#include <map>

#include "ir/function.h"

namespace anytile::transform {

/// An assignment: an `assume` that assumes nothing. Until `construct_ssa`, several may have one result.
inline ir::Op assignment(ir::Value variable, ir::Value value) {
  return {ir::Opcode::Assume, {value}, {variable}};
}

/// Replaces variables with the values that they hold. One that a loop or branch assigns to becomes a value
/// that it carries or yields. A variable's first assignment declares it, for the rest of that IR block.
void construct_ssa(ir::Function& function);

/// Makes an `fma` of each float sum or difference that is the only use of a product.
void fuse_multiply_add(ir::Function& function);

/// Moves pure operations out of the loops that they do not depend on.
void hoist_invariants(ir::Function& function);

/// How the memory behind one pointer parameter may overlap.
struct Aliasing {
  size_t group = 0;       ///< Parameters of different groups do not overlap.
  bool overlaps = false;  ///< Another parameter, or itself.
};

/// Replaces a kernel's tokens with ones that keep program order wherever it can be observed: among the
/// accesses of a group if one of them writes, among atomics, after an acquire, and before a release.
/// `parameters` has an entry for each pointer parameter, by its index.
void order_accesses(ir::Function& function, const std::map<size_t, Aliasing>& parameters);

}  // namespace anytile::transform
