#pragma once

#include <functional>

#include "codegen/emit/scalar.h"

namespace anytile::codegen::cpu {

constexpr int64_t kCacheLine = 64;

using Coordinates = std::vector<Expr>;

/// Where a tile's elements are in memory.
struct Buffer {
  Expr pointer;
  std::vector<Expr> strides;
  bool is_own = true;  ///< Row-major, in the workspace, and shared with no other value.
  Expr ahead = {};     ///< For an array's tile, the prefetch distance to the next tile, in elements.
  /// For a transposed copy of an array's tile: maps each element to an address to prefetch in the next tile.
  std::function<Expr(Coordinates)> upcoming = {};

  Expr at(const Coordinates& coordinates) const;
  Expr address(const Coordinates& coordinates) const { return "&" + at(coordinates); }
  /// The last axis longer than one whose stride is one.
  std::optional<size_t> contiguous_axis(const ir::Shape& shape) const;
  /// Along the axes from `first` on.
  bool is_row_major(const ir::Shape& shape, size_t first = 0) const;
};

/// Dense row-major strides, except that the axis `inner` runs fastest.
std::vector<Expr> strides_of(const ir::Shape& shape, std::optional<size_t> inner = {});
Expr position(const Coordinates& coordinates, const std::vector<Expr>& strides);
/// The last axis longer than one, or else the first.
size_t last_axis(const ir::Shape& shape);

/// In elements. A few runs of this length fit in L1.
constexpr int64_t kLongestRun = 1024;

/// Consecutive elements along one axis.
struct Run {
  Coordinates first;
  size_t axis;
  int64_t length;

  Coordinates at(const Expr& offset) const;
};

}  // namespace anytile::codegen::cpu
