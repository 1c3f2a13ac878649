// Kernels that pass the verifier, and that no front end would write.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace anytile::fuzz {

/// IR text with some types, numbers, operations or operands changed; or as it was, if no change verified.
std::string valid_mutation(std::string_view text, uint64_t seed);

/// Takes IR text down each path through the code generators. Any exception that escapes is their fault.
/// Returns whether every target compiled it.
bool compile_or_refuse(std::string_view text);

}  // namespace anytile::fuzz
