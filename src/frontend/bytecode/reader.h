#pragma once

#include <string_view>
#include <vector>

#include "ir/allowance.h"

namespace anytile::bytecode {

constexpr std::string_view kMagic{"\x7fTileIR\0", 8};
/// The x of the versions 13.x that can be read.
constexpr int kOldestMinor = 1, kNewestMinor = 5;

inline bool is_bytecode(std::string_view file) { return file.starts_with(kMagic); }

/// Reads and verifies the kernels of a Tile IR bytecode file, versions 13.1 to 13.5.
std::vector<ir::Function> read(std::string_view file);
/// For bytecode inside a larger file, which shares its `allowance`.
std::vector<ir::Function> read(std::string_view file, ir::Allowance& allowance);

}  // namespace anytile::bytecode
