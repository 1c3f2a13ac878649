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
  bool is_own = true;  ///< Row-major, in the workspace, and of no other value.
  Expr ahead = {};     ///< If it is an array's, the elements from here to the tile that will be read next.
  /// If it is a transpose of such a tile, an address in that next one for each of its elements.
  std::function<Expr(Coordinates)> upcoming = {};

  Expr at(const Coordinates& coordinates) const;
  Expr address(const Coordinates& coordinates) const { return "&" + at(coordinates); }
  /// The last axis longer than one whose stride is one.
  std::optional<size_t> contiguous_axis(const ir::Shape& shape) const;
  bool is_row_major(const ir::Shape& shape) const;
};

/// Dense strides, row-major but for `inner`, which runs fastest.
std::vector<Expr> strides_of(const ir::Shape& shape, std::optional<size_t> inner = {});
Expr position(const Coordinates& coordinates, const std::vector<Expr>& strides);
/// The last axis longer than one, or else the first.
size_t last_axis(const ir::Shape& shape);

/// A few runs of this many elements fit in L1.
constexpr int64_t kLongestRun = 1024;

/// Consecutive elements along one axis.
struct Run {
  Coordinates first;
  size_t axis;
  int64_t length;

  Coordinates at(const Expr& offset) const;
};

}  // namespace anytile::codegen::cpu
