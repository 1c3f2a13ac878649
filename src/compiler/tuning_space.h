#pragma once

#include "codegen/choices.h"

namespace anytile::codegen {

/// What a tuner should time: nothing pinned, and each single change to the compiler's own choices that gives
/// different code.
std::vector<Choices> choices_worth_trying(const ir::Function& function, const Target& target);

}  // namespace anytile::codegen
