#pragma once

#include <cstdint>
#include <vector>

namespace anytile::ir {

/// A function on integers for which f(a ^ b) = f(a) ^ f(b), so it is fixed by the image of each bit.
///
/// Tile extents are powers of two, so a row-major position is just its coordinates' bits side by side.
/// Transposing a 4x2 tile moves those bits ({4, 1, 2}), broadcasting drops some ({0, 1, 2}), and a
/// swizzle adds one to another ({1, 2, 5}). Reshaping changes nothing at all.
struct LinearMap {
  std::vector<uint32_t> bases;

  static LinearMap identity(int bits);

  int bits() const { return static_cast<int>(bases.size()); }
  uint32_t operator()(uint32_t input) const;
  /// `next` after this.
  LinearMap then(const LinearMap& next) const;
  /// Every output bit that some input sets.
  uint32_t reach() const;
  /// The input bits that make no difference.
  uint32_t ignored() const;
  /// The one input bit that gives `output`, or zero if none does.
  uint32_t source_of(uint32_t output) const;
  /// This map with only these output bits kept.
  LinearMap masked(uint32_t outputs) const;
  /// This map times a power of two.
  LinearMap scaled(uint32_t factor) const;

  /// Whether the map only reorders its bits.
  bool is_permutation() const;
  /// Of a permutation.
  LinearMap inverse() const;

  bool operator==(const LinearMap&) const = default;
  bool operator<(const LinearMap& other) const { return bases < other.bases; }
};

}  // namespace anytile::ir
