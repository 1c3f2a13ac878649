#pragma once

#include "ir/function.h"
#include "ir/launch.h"

namespace anytile::check {

/// Runs the blocks of a kernel one after another, x fastest, one operation and one element at a time.
/// This is the reference for every other backend, so it shares none of their optimisations.
/// Throws `CheckError` at the first fault, before the faulty access happens.
void interpret(const ir::Function& function, const ir::Signature& signature, const ir::Grid& grid,
               ir::Arguments arguments);

}  // namespace anytile::check
