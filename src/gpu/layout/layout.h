// Making the layouts of ir/layout.h, for registers and for shared memory.
#pragma once

#include "ir/function.h"

namespace anytile::gpu {

using ir::Layout;
using ir::LinearMap;

/// The threads that hold a tile between them.
struct ThreadShape {
  int lanes = 32;
  int warps = 4;
  int ctas = 1;  ///< The warps are those of this many CTAs of a cluster, which act as one.

  int threads() const { return lanes * warps; }
};

/// The bits of a position that make up its coordinate along `axis`, lowest first.
std::vector<uint32_t> axis_bits(const ir::Shape& shape, size_t axis);
/// From positions to that coordinate.
LinearMap coordinate_map(const ir::Shape& shape, size_t axis);
/// From positions to the positions of a tile that lacks `axis`.
LinearMap dropping_axis(const ir::Shape& shape, size_t axis);

/// From the positions of the result of a reshape, broadcast or permute to those of its operand.
LinearMap source_positions(const ir::Function& function, const ir::Op& op);
/// From the positions of a part of a tile, of the given shape, to those that it has in the first such part.
LinearMap embedding(const ir::Shape& part, const ir::Shape& whole);
/// From the positions of a tile to those within its part of the given shape.
LinearMap projection(const ir::Shape& whole, const ir::Shape& part);

/// Deals out `positions` in order: to up to `width` registers, the lanes, the warps, and more registers.
Layout blocked_layout(const std::vector<uint32_t>& positions, int64_t width, ThreadShape threads);
/// For a tile that nothing has an opinion on.
Layout default_layout(int64_t size, ThreadShape threads);

/// Spreads the other positions over the warps and then the lanes, so that reducing `reduced` crosses few
/// threads.
Layout reduction_layout(int64_t size, const std::vector<uint32_t>& reduced, ThreadShape threads);

/// The bits of a lane's number that each trade places with a register's, if that is all that parts the two
/// layouts. Empty otherwise. Each such trade shuffles half of the registers.
std::vector<int> lane_swaps(const Layout& from, const Layout& to);

/// Whether neither renaming registers nor shuffles can convert one layout to the other.
bool needs_shared_memory(const Layout& from, const Layout& to);

/// Where to put a tile in shared memory, so that writing it in one layout and reading it in another are
/// both free of bank conflicts. `read_often` trades that, on the writer's side, for the widest reads.
LinearMap exchange_offsets(const Layout& writer, const Layout& reader, int element_bytes,
                           bool read_often = false);

/// The degree of bank conflict of a warp's access to shared memory; 1 for none. `lane_offsets` are in bytes.
int bank_conflicts(const LinearMap& lane_offsets, int64_t bytes);

}  // namespace anytile::gpu
