// Tuning by estimates, for a GPU that is not here.
#pragma once

#include "codegen/target.h"
#include "runtime/tune/tuning.h"

namespace anytile::runtime {

/// As `tune`, but nothing runs and nothing is stored.
std::vector<Trial> rank(std::span<const Candidate* const> candidates, const codegen::Target& target,
                        std::span<const Choices> choices, void* stream);

}  // namespace anytile::runtime
