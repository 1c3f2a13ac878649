// Tiles as the interpreter holds them, and the operations that only compute.
#pragma once

#include <vector>

#include "ir/function.h"

namespace anytile::check {

struct Cell {
  uint64_t bits = 0;
  /// For a pointer, the parameter that it derives from. An access is checked against that array
  /// alone, so running off one array into its neighbour is still found.
  uint32_t origin = 0;
};

/// In row-major order. Tokens and views are empty.
using Tile = std::vector<Cell>;

Tile elementwise(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands);
/// reshape, broadcast, permute, cat and extract.
Tile rearrange(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands);
Tile insert(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands);
/// pack and unpack.
Tile repack(const ir::Function& function, const ir::Op& op, const Tile& source);
Tile multiply(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands);

/// Raises a `CheckError` at the source line of `op`.
[[noreturn]] void report(const ir::Op& op, std::string_view finding);

}  // namespace anytile::check
