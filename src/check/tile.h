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
  bool is_high_half = false;  ///< Of its byte, for a pointer to a 4-bit element.

  /// This pointer, moved on by a number of elements.
  Cell advanced(uint64_t elements, ir::Scalar pointee) const {
    if (ir::bit_width(pointee) != 4) return {bits + elements * ir::byte_size(pointee), origin};
    const auto halves = static_cast<int64_t>(elements + is_high_half);
    return {bits + (halves >> 1), origin, (halves & 1) != 0};
  }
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
