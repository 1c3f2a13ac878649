// The tensor maps through which TMA sees views, and a tile's coordinates in them.
#pragma once

#include <vector>

#include "gpu/lower/context.h"

namespace anytile::gpu {

/// The `tensor_map` of a `tma_load` or `tma_store`.
const Op& map_of(const Context& context, const Op& access);
/// The element type, box and swizzle.
ir::Attributes description_of(const Op& map);
/// Makes it first, if the device must.
Val current_map(Context& context, const Op& map);
/// The coordinates of the tile's first element, in the map's order.
std::vector<Val> corner_of(Context& context, const Op& access);

}  // namespace anytile::gpu
