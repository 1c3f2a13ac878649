#pragma once

namespace anytile {

/// Pins choices that the compiler would otherwise make. Zero leaves one to the compiler. Only code for `cuda`
/// and `hip` follows them.
struct Choices {
  int warps = 0;    ///< Compute warps in each CTA: a power of two up to 32.
  int stages = 0;   ///< Of a pipelined loop: 2 to 8.
  int cluster = 0;  ///< CTAs that multicast loads, or split one tile block: a power of two up to 16.

  bool operator==(const Choices&) const = default;
};

}  // namespace anytile
