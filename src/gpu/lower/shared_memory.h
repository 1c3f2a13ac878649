// Moving tiles between registers and shared memory.
#pragma once

#include "gpu/lower/context.h"

namespace anytile::gpu {

/// What to XOR into every offset of a SharedTile, to reach another part of it.
struct Shift {
  uint32_t constant = 0;
  Val variable = {};
  uint32_t variable_bits = 0;  ///< Those that `variable` may set.
};

/// By the positions of the coordinate `inner + outer`, where `outer` is a multiple of `step`.
Shift shift_along(const SharedTile& tile, const LinearMap& positions, uint32_t inner, Val outer,
                  int64_t step);

/// For an `alloc_shared`.
SharedTile allocate_tile(Context& context, const Op& op);
int64_t stage_bytes(const Context& context, Value allocated);

/// In bytes, of this thread's register `r`.
Val offset_in(Context& context, const SharedTile& tile, const Layout& layout, int element_bytes, Val r,
              const Shift& shift = {});
/// The `bases` of an access in this layout, which tell `explain` which banks meet.
ir::Integers lane_offsets(const SharedTile& tile, const Layout& layout, int element_bytes);

/// Where a cluster shares out tiles, each of its CTAs gets all that is written. With an `mbarrier`, each
/// one's counts the bytes as they arrive.
void write_shared(Context& context, const SharedTile& tile, ir::Element element, const Layout& layout,
                  const Elements& elements, Val mbarrier = {});
Fragment read_shared(Context& context, const SharedTile& tile, ir::Element element, const Layout& layout,
                     const Shift& shift = {});

/// An f32 that stands where a tf32 should, rounded.
Val rounded_to_tf32(Val unrounded);

}  // namespace anytile::gpu
