// What only the platform's compiler knows: registers, spills, and the instructions of each line.
#pragma once

#include "codegen/generated_kernel.h"
#include "explain/sheet.h"
#include "runtime/tune/resources.h"

namespace anytile::explain {

/// Adds those facts, and the occupancy. If the compiler is missing, a fact says so. `function` is the kernel
/// as it was given, before any pass.
std::optional<runtime::Resources> add_machine_code(const ir::Function& function,
                                                   const codegen::Target& target,
                                                   const codegen::GeneratedKernel& generated, Sheet& sheet);

}  // namespace anytile::explain
