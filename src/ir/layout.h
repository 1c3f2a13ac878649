// Which thread holds which element of a tile.
//
// A layout is a linear map from the bits of (register, lane, warp) to row-major positions. With
//
//   registers {1, 2}   lanes {4, 8, 16, 32, 64}   warps {128, 0}
//
// each thread has four neighbouring elements, a warp covers 128, and warps 2 and 3 hold copies of
// what warps 0 and 1 hold. Coalesced, broadcast, sliced and matrix layouts all have this one form, so
// there is one conversion between them, not one for each pair of kinds. A layout in shared memory is a
// LinearMap too, from positions to offsets.
//
// Every base here is zero or a single bit that no other base has, so the parts add as well as XOR.
#pragma once

#include <tuple>

#include "ir/linear_map.h"

namespace anytile::ir {

struct Layout {
  LinearMap registers;
  LinearMap lanes;
  LinearMap warps;

  int64_t register_count() const { return int64_t{1} << registers.bits(); }
  /// From a thread's index among those that hold the tile.
  LinearMap threads() const;
  /// Whether each thread has the same elements in both, so that converting only renames registers.
  bool same_threads(const Layout& other) const { return lanes == other.lanes && warps == other.warps; }

  Layout then(const LinearMap& map) const { return {registers.then(map), lanes.then(map), warps.then(map)}; }
  /// Without the registers that only repeat others.
  Layout compact() const;
  /// With its registers for `positions` first, in that order.
  Layout leading_with(const std::vector<uint32_t>& positions) const;
  /// For each register of `wanted`, the one of this layout that holds the same element.
  LinearMap registers_for(const Layout& wanted) const;

  bool operator==(const Layout&) const = default;
  bool operator<(const Layout& other) const {
    return std::tie(registers, lanes, warps) < std::tie(other.registers, other.lanes, other.warps);
  }
};

}  // namespace anytile::ir
