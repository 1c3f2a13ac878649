#include "ops/packed.h"

namespace anytile::ops {
namespace {

constexpr int kRowsPlanned = 128;

/// The sequence that starts at position p, after s others, starts at row `p / length + s` of the table. That
/// leaves enough rows for each, and needs no running sum.
void plan_kernel(const ArrayAs<int64_t, 1>& starts, const ArrayAs<int64_t, 1>& other_starts,
                 const ArrayAs<int, 2>& table, const Int& extent, const Int& other_extent,
                 const Int& search_steps, int length, const RangeCheck& check) {
  using Numbers = Tile<int, 1>;
  const Int sequences = starts.shape(0) - 1;
  const Numbers row = block_id(0) * kRowsPlanned + arange(kRowsPlanned);
  const auto start_of = [&](const ArrayAs<int64_t, 1>& all, const Int& end, const Numbers& sequence) {
    return where(sequence > sequences, end, astype<int>(minimum(maximum(all.gather(sequence), 0), end)));
  };
  const auto require_order = [&](const ArrayAs<int64_t, 1>& all, const Int& end) {
    const auto start = all.gather(row), next = where(row < sequences, all.gather(row + 1), end);
    check.require(row > sequences || (start <= next && (row > 0 || start == 0)));
  };
  require_order(starts, extent);
  require_order(other_starts, other_extent);

  Numbers sequence = zeros<int>({kRowsPlanned});
  for (const Int& step : range(search_steps)) {
    const Numbers further = sequence + (1 << (search_steps - 1 - step));
    sequence = where(further <= sequences && start_of(starts, extent, further) / length + further <= row,
                     further, sequence);
  }
  const Numbers start = start_of(starts, extent, sequence),
                other_start = start_of(other_starts, other_extent, sequence);
  const Numbers count = start_of(starts, extent, sequence + 1) - start,
                tile = row - (start / length + sequence);
  const Numbers other_count = maximum(start_of(other_starts, other_extent, sequence + 1) - other_start, 0);
  const auto is_needed = tile >= 0 && tile < (count + length - 1) / length;
  const auto write = [&](PackedTile::Field field, const Numbers& value, int if_spare) {
    table.store({block_id(0), int{field}}, as_column(where(is_needed, value, if_spare)));
  };
  write(PackedTile::kSequence, sequence, 0);
  write(PackedTile::kTile, tile, 0);
  write(PackedTile::kStart, start, 0);
  write(PackedTile::kCount, count, 1);
  write(PackedTile::kOtherStart, other_start, 0);
  write(PackedTile::kOtherCount, where(sequence < sequences, other_count, 0), 0);
  write(PackedTile::kIsNeeded, ones<int>({kRowsPlanned}), 0);
}

}  // namespace

void check_starts(const Call& call, const Tensor& starts) {
  call.require_integers(starts);
  call.require(!starts || (starts.rank == 1 && starts.extent(0) > 0),
               "cumulative lengths must be a row that starts with 0");
}

Tensor plan_packed_tiles(Call& call, const PackedAxis& own, const PackedAxis& other, int length,
                         const char* error) {
  const int64_t bounds = own.starts.extent(0), rows = own.extent == 0 ? 0 : own.extent / length + bounds;
  const Tensor table = call.scratch(DType::Int32, {rows, PackedTile::kFields});
  call.launch("plan_packed_tiles", plan_kernel, {ceil_div(rows, kRowsPlanned)}, own.starts, other.starts,
              table, own.extent, other.extent,
              static_cast<int>(std::bit_width(static_cast<uint64_t>(bounds))), length,
              call.range_check(error));
  return table;
}

}  // namespace anytile::ops
