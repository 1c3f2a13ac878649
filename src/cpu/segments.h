// Finds, as the kernel runs, the contiguous parts of a row of pointers whose offsets may wrap or pass through
// a division.
//
// `start + iota` counts up until it overflows, and `x % n` until it reaches n, while `x / n` stays the same.
// So the index facts are worked out again on the *hope* that none of that happens along the last axis, and
// each hoped-for operation says at run time for how many elements it is true. That may be a single one, for
// which anything is.
#pragma once

#include <map>
#include <set>

#include "analysis/index_facts.h"
#include "cpu/tiles.h"

namespace anytile::codegen::cpu {

class Segments {
 public:
  explicit Segments(const analysis::Dataflow& dataflow);

  /// They hold within each segment.
  const analysis::IndexFacts& facts() const { return facts_; }
  bool is_hoped_for(const ir::Op& op) const { return hoped_.contains(&op); }

  /// Whether `op` is hoped for, and goes only into pointers and masks, which need it once a segment.
  bool only_addresses(const ir::Op& op) const;

  /// Whether `length_from` can reach every hope that this tile's facts rest on.
  bool can_test(const Tiles& tiles, ir::Value value, size_t axis) const;
  /// The length of the segment of these tiles that starts at `at` and lies along `axis`, up to `most`.
  Expr length_from(Code& out, Tiles& tiles, std::span<const ir::Value> values, const Coordinates& at,
                   size_t axis, Expr most) const;

 private:
  void hope(const ir::Op& op, const analysis::IndexFacts& known, analysis::TileFacts& result);
  bool is_floored_remainder(const ir::Op& select) const;
  /// Calls `test(op, its coordinates, whether it varies along the segment)` for each hope behind a tile.
  /// False if one is out of reach.
  template <typename Test>
  bool for_each_hope(const Tiles& tiles, ir::Value value, const Coordinates& at, std::optional<size_t> axis,
                     std::set<std::pair<ir::Value, Coordinates>>& seen, const Test& test) const;

  const analysis::Dataflow& dataflow_;
  std::map<const ir::Op*, int64_t> hoped_;  ///< With the length of the runs in which each counts up.
  analysis::IndexFacts facts_;
  ir::ValueMap<bool> rests_on_hope_;
};

}  // namespace anytile::codegen::cpu
