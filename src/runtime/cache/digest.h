#pragma once

#include <string>
#include <string_view>

namespace anytile::runtime {

constexpr size_t kDigestLength = 32;

/// XXH3 of 128 bits, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace anytile::runtime
