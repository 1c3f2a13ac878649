// What convolution and pooling share with their backward passes. Images are [batch, channel, row, column].
#pragma once

#include "ops/matmul_plan.h"
#include "ops/rows.h"

namespace anytile::ops {

/// The input row or column that the window's element `offset` reads, for the output position `place`.
template <typename Place, typename Offset>
auto source(const Window& window, int axis, const Place& place, const Offset& offset) {
  return place * window.stride[axis] - window.padding[axis] + offset * window.dilation[axis];
}

/// An implicit GEMM of [out channel, tap] by [tap, output position]. Its B operand is gathered and never
/// materialised. `position(axis, place, offset)` is the row or column of `x` that a tap reads.
template <typename T, typename Position>
void sum_over_taps(const ArrayAs<T, 4>& x, const ArrayAs<T, 3>& weight, const Optional<T, 2>& bias,
                   const ArrayAs<T, 4>& out, std::array<int, 2> size, MatmulTile tile, bool has_runs,
                   const Position& position) {
  const Int tiles_in_group = ceil_div(weight.shape(1), tile.rows), batch = block_id(2);
  const Int group = block_id(1) / tiles_in_group, i = block_id(1) % tiles_in_group;
  const int area = size[0] * size[1];
  const auto place = as_row(block_id(0) * tile.columns + arange(tile.columns));
  const auto row = place / out.shape(3), column = place % out.shape(3);
  LongSum<T> accumulator({tile.rows, tile.columns}, has_runs);
  accumulator.loop(0, ceil_div(weight.shape(2), tile.k), [&](const Int& k) {
    const auto tap = as_column(k * tile.k + arange(tile.k));
    const std::tuple at{batch, group * (weight.shape(2) / area) + tap / area,
                        position(0, row, tap % area / size[1]), position(1, column, tap % size[1])};
    accumulator.add_mma(weight.load_stored({group, i, k}, {tile.rows, tile.k}),
                        x.gather_stored(at, tap < weight.shape(2)));
  });
  auto total = accumulator.total();
  if (bias) total += as_column(bias->load_vector({group, i}, tile.rows));
  const auto channel = as_column(i * tile.rows + arange(tile.rows));
  out.scatter(std::tuple{batch, group * weight.shape(1) + channel, row, column}, total,
              channel < weight.shape(1));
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
