// Sequences of different lengths that lie end to end along one axis. `starts` has where each begins, and then
// where the last ends.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

/// An axis that holds such sequences.
struct PackedAxis {
  Tensor starts;
  int64_t extent;
};

void check_starts(const Call& call, const Tensor& starts);

/// A table with a row for each tile block, which `PackedTile` reads. The tile blocks cover `own` in tiles of
/// `length`, and none crosses from one sequence to the next. What follows the last sequence counts as one
/// more. `error` must be a literal.
Tensor plan_packed_tiles(Call& call, const PackedAxis& own, const PackedAxis& other, int length,
                         const char* error);

/// Only the device knows how many tile blocks are needed. A spare one gets the axis's first element, and must
/// store nothing.
struct PackedTile {
  enum Field : uint8_t { kSequence, kTile, kStart, kCount, kOtherStart, kOtherCount, kIsNeeded, kFields };

  PackedTile(const ArrayAs<int, 2>& table, const Int& row) : table_(table), row_(row) {}
  Int operator[](Field field) const { return item(table_.load_vector({row_, int{field}}, 1)); }

 private:
  const ArrayAs<int, 2>& table_;
  Int row_;
};

}  // namespace anytile::ops
