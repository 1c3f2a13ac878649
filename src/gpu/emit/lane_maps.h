// Where the hardware keeps the elements of a matrix instruction, as the vendors document it. These are
// written apart from the layouts of WarpMma, so that emulating with them checks those.
#pragma once

#include "gpu/layout/warp_mma.h"

namespace anytile::gpu {

/// C expressions for D = A B + D, where A is indexed by `i` and `k`, and B by `k` and `j`.
struct LaneMap {
  struct Place {
    std::string lane, element;  ///< Elements count through the lane's words. WMMA also uses `lane`.
  };
  Place a, b;
  std::string i, j;  ///< Of the sum in register `r` of `lane`.
};

LaneMap lane_map(const WarpMma& instruction);

}  // namespace anytile::gpu
