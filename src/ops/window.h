// What convolution and pooling share with their backward passes. Images are [batch, channel, row, column].
#pragma once

#include "ops/matmul_plan.h"

namespace anytile::ops {

/// The input row or column that the window's element `offset` reads, for the output position `place`.
template <typename Place, typename Offset>
auto source(const Window& window, int axis, const Place& place, const Offset& offset) {
  return place * window.stride[axis] - window.padding[axis] + offset * window.dilation[axis];
}

/// These check the arguments, and return the shape of the output.
Extents check_convolution(const Call& call, const Tensor& x, const Tensor& weight, const Window& window,
                          int groups);
Extents check_pooling(const Call& call, const Tensor& x, std::array<int, 2> size, const Window& window);

inline MatmulTile convolution_tile(const Hardware& hardware, DType type, int64_t rows) {
  const bool is_wide = !hardware.is_gpu() || (bytes_of(type) == 2 && !hardware.is_emulated);
  return {covering(rows, 16, is_wide ? 128 : 64), 64, is_wide ? 32 : 16};
}

}  // namespace anytile::ops
