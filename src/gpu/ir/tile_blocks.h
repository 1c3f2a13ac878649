// How CTAs find their tile blocks, for both of the GPU's IRs.
#pragma once

#include "gpu/ir/scalar_builder.h"

namespace anytile::gpu {

/// x, y and z.
using BlockCoordinates = std::array<Val, 3>;

BlockCoordinates grid_size(ScalarBuilder& out);

/// The order in which persistent CTAs go through the grid.
struct Rasterisation {
  bool is_grouped =
      false;  ///< Tile blocks that run together are near in both x and y, to share operands in L2.
  bool is_y_fastest = false;

  BlockCoordinates locate(Val number, const BlockCoordinates& grid) const;
};

/// Adds a `tile_block` of `body`, in which `coordinates` stand for the results of `get_tile_block_id`.
void add_tile_block(ScalarBuilder& out, std::vector<Op> body, const BlockCoordinates& coordinates);

/// Adds a loop in which CTA i of n takes the numbers i, i + n, and so on, below `count`.
void add_static_scheduler(ScalarBuilder& out, Val count, const std::function<void(Val number)>& body);

/// Where `width` CTAs take a tile block each in every round, the number of the one at `place`. Every other
/// round from the `first` runs backwards, so that a trend in the tile blocks' work evens out. The first must
/// run forwards: if it is the grid's last and is not full, the launcher may have started only the CTAs at the
/// first places.
Val number_in_round(Val round, Val first, Val place, Val width);

/// Adds a loop over such rounds, for a standalone kernel. `make_standalone` decides which.
void add_round_scheduler(ScalarBuilder& out, const std::function<void(Val number)>& body);

}  // namespace anytile::gpu
