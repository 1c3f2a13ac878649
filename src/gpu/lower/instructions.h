#pragma once

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

/// The one PTX instruction that does an element-wise operation on such elements, where its portable spelling
/// would take several. Empty if there is none.
std::string single_instruction(const Target& target, const Op& op, Scalar scalar);

}  // namespace anytile::gpu
