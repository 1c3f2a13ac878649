#pragma once

#include <span>
#include <string>

#include "ir/function.h"

namespace anytile::bytecode {

/// A Tile IR bytecode file of verified kernels, in the oldest version from 13.3 on that can hold them.
std::string write(std::span<const ir::Function> kernels);

/// Throws if the kernel has an operation that only anytile would read back.
void require_standard(const ir::Function& kernel);

}  // namespace anytile::bytecode
