// The backward passes of convolution and pooling. Each element of a gradient gathers its own terms, so there
// are no atomics.
#include "ops/reductions.h"
#include "ops/rows.h"
#include "ops/window.h"

namespace anytile::ops {
namespace {

/// The output row or column whose window's element `offset` reads the input's `place`, or -1 if there is
/// none.
template <typename Offset>
Tile<int, 2> reader(const Window& window, int axis, const Tile<int, 2>& place, const Offset& offset) {
  const Tile<int, 2> distance = place + window.padding[axis] - offset * window.dilation[axis];
  return where(distance >= 0 && distance % window.stride[axis] == 0, distance / window.stride[axis], -1);
}

/// An implicit GEMM of [channel, out channel and tap] by [out channel and tap, input position]. `weight` is
/// the first, by group.
template <typename T>
void images_gradient_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 3>& weight,
                            const ArrayAs<T, 4>& grad_x, std::array<int, 2> size, Window window,
                            MatmulTile tile, bool has_runs) {
  sum_over_taps<T>(
      grad, weight, std::nullopt, grad_x, size, tile, has_runs,
      [&](int axis, const auto& place, const auto& offset) { return reader(window, axis, place, offset); });
}

/// [out channel, output position] by [output position, tap], over a share of the positions. `grad` is [batch,
/// group, out channel, position], and `parts` is [share, group, out channel, tap].
template <typename T>
void weight_gradient_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& x, const ArrayAs<T, 4>& parts,
                            const Int& width, std::array<int, 2> size, Window window, MatmulTile tile,
                            bool has_runs) {
  const Int tiles_in_group = ceil_div(parts.shape(2), tile.rows),
            tiles_in_image = ceil_div(grad.shape(3), tile.k);
  const Int group = block_id(1) / tiles_in_group, i = block_id(1) % tiles_in_group;
  const int area = size[0] * size[1];
  const auto tap = as_row(block_id(0) * tile.columns + arange(tile.columns));
  const Int trips = grad.shape(0) * tiles_in_image, each = ceil_div(trips, num_blocks(2)),
            first = block_id(2) * each;
  LongSum<T> total({tile.rows, tile.columns}, has_runs);
  total.loop(first, minimum(first + each, trips), [&](const Int& trip) {
    const Int batch = trip / tiles_in_image, k = trip % tiles_in_image;
    const auto place = as_column(k * tile.k + arange(tile.k));
    const std::tuple at{batch, group * (parts.shape(3) / area) + tap / area,
                        source(window, 0, place / width, tap % area / size[1]),
                        source(window, 1, place % width, tap % size[1])};
    const Stored left = grad.load_stored({batch, group, i, k}, {tile.rows, tile.k});
    total.add_mma(left, x.gather_stored(at, place < grad.shape(3)));
  });
  parts.store({block_id(2), group, i, block_id(0)}, total.total());
}

/// Writes the tap of each window's first maximum, or of its last NaN.
template <typename T>
void winners_kernel(const ArrayAs<T, 4>& x, const ArrayAs<int, 4>& winners, std::array<int, 2> size,
                    Window window, Tiling tile) {
  const auto channel = as_column(block_id(1) * tile.rows + arange(tile.rows));
  const auto place = as_row(block_id(0) * tile.columns + arange(tile.columns));
  const auto row = place / winners.shape(3), column = place % winners.shape(3);
  auto largest = filled(tile, kLowest<T>);
  auto winner = filled(tile, -1);
  for (const Int& tap : range(size[0] * size[1])) {
    const auto y = source(window, 0, row, tap / size[1]), z = source(window, 1, column, tap % size[1]);
    const auto next = x.gather(std::tuple{block_id(2), channel, y, z});
    const auto wins =
        y >= 0 && y < x.shape(2) && z >= 0 && z < x.shape(3) && (winner < 0 || next > largest || isnan(next));
    largest = where(wins, next, largest);
    winner = where(wins, tap, winner);
  }
  winners.scatter(std::tuple{block_id(2), channel, row, column}, winner);
}

/// Without `winners` the pooling is an average.
template <typename T>
void pooling_gradient_kernel(const ArrayAs<T, 4>& grad, const Optional<int, 4>& winners,
                             const ArrayAs<T, 4>& grad_x, std::array<int, 2> size, Window window,
                             Tiling tile) {
  const auto channel = as_column(block_id(1) * tile.rows + arange(tile.rows));
  const auto place = as_row(block_id(0) * tile.columns + arange(tile.columns));
  const auto row = place / grad_x.shape(3), column = place % grad_x.shape(3);
  auto total = filled<T>(tile, 0);
  for (const Int& tap : range(size[0] * size[1])) {
    const std::tuple at{block_id(2), channel, reader(window, 0, row, tap / size[1]),
                        reader(window, 1, column, tap % size[1])};
    total += winners ? where(winners->gather(at) == tap, grad.gather(at), 0) : grad.gather(at);
  }
  grad_x.scatter(std::tuple{block_id(2), channel, row, column},
                 winners ? total : total / (size[0] * size[1]));
}

int64_t area_of(const Tensor& images) { return images.extent(2) * images.extent(3); }

void pool_backward(const char* name, bool averages, const On& stream, const Tensor& grad, const Tensor& x,
                   const Tensor& grad_x, std::array<int, 2> size, const Window& window) {
  Call call(name, stream, {{"grad", grad}, {"x", x}, {"grad_x", grad_x}});
  call.require_like(grad, x.type, check_pooling(call, x, size, window));
  call.require(area_of(x) <= kMaxExtent, "the image is too large");
  call.output(grad_x, x.type, shape_of(x));
  const Tensor winners = averages ? Tensor() : call.scratch(DType::Int32, shape_of(grad));
  const int places = covering(area_of(grad), 1, 128);
  const Tiling tile{512 / places, places};
  const auto grid_for = [&](const Tensor& images) {
    return Grid{ceil_div(area_of(images), tile.columns), ceil_div(x.extent(1), tile.rows), x.extent(0)};
  };
  with_float_for(x.type, [&]<typename T>(T) {
    if (winners)
      call.launch("pooling_winners", winners_kernel<T>, grid_for(grad), x, winners, size, window, tile);
    call.launch(name, pooling_gradient_kernel<T>, grid_for(x), call.apart(grad, {grad_x}), winners, grad_x,
                size, window, tile);
  });
}

std::array<int, 2> size_of_window(const Tensor& weight) {
  return {static_cast<int>(weight.extent(2)), static_cast<int>(weight.extent(3))};
}

void sum_for_images(Call& call, const Tensor& grad, const Tensor& weight, const Tensor& grad_x,
                    const Window& window, int groups) {
  const Tensor by_channel = call.flattened(swapped(divided(weight, 0, groups), 1, 2), 2, 5);
  const MatmulTile tile = convolution_tile(call.hardware(), grad.type, by_channel.extent(1));
  with_float_for(grad.type, [&]<typename T>(T) {
    call.launch(
        "conv2d_images", images_gradient_kernel<T>,
        {ceil_div(area_of(grad_x), tile.columns), groups * ceil_div(by_channel.extent(1), tile.rows),
         grad.extent(0)},
        grad, by_channel, grad_x, size_of_window(weight), window, tile,
        mma_needs_runs(call.hardware(), grad.type, by_channel.extent(2) / tile.k, tile.rows * tile.columns));
  });
}

void sum_for_weight(Call& call, const Tensor& grad, const Tensor& x, const Tensor& grad_weight,
                    const Window& window, int groups) {
  if (size_of(grad_weight) == 0) return;
  const int64_t rows = grad_weight.extent(0) / groups, taps = grad_weight.extent(1) * area_of(grad_weight);
  const MatmulTile tile = convolution_tile(call.hardware(), grad.type, rows);
  const int64_t across = ceil_div(taps, tile.columns), down = groups * ceil_div(rows, tile.rows),
                trips = grad.extent(0) * ceil_div(area_of(grad), tile.k);
  call.require(trips <= kMaxExtent, "the batch is too large");
  const int64_t shares = splits_of_k(trips, 4 * call.processors() / (across * down), 8);
  Extents shape = shape_of(grad_weight);
  shape.insert(shape.begin(), shares);
  const Tensor parts = call.scratch(working_type(grad.type), shape);
  with_float_for(grad.type, [&]<typename T>(T) {
    call.launch("conv2d_weight", weight_gradient_kernel<T>, {across, down, shares},
                divided(call.flattened(grad, 2, 4), 1, groups), x, divided(merged(parts, 2, 5), 1, groups),
                grad.extent(3), size_of_window(grad_weight), window, tile,
                mma_needs_runs(call.hardware(), grad.type, trips / shares, tile.rows * tile.columns));
  });
  sum_rows(call, moved(parts, 0, -1), grad_weight);
}

}  // namespace

void conv2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                     const Tensor& grad_x, const Tensor& grad_weight, const Tensor& grad_bias,
                     const Window& window, int groups) {
  Call call("conv2d_backward", stream,
            {{"grad", grad},
             {"x", x},
             {"weight", weight},
             {"grad_x", grad_x, kOptional},
             {"grad_weight", grad_weight, kOptional},
             {"grad_bias", grad_bias, kOptional}});
  call.require_like(grad, x.type, check_convolution(call, x, weight, window, groups));
  call.require(area_of(x) <= kMaxExtent, "the image is too large");
  call.optional_output(grad_x, x.type, shape_of(x));
  call.optional_output(grad_weight, x.type, shape_of(weight));
  call.require_floats(grad_bias);
  call.optional_output(grad_bias, grad_bias.type, {weight.extent(0)});
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_x, grad_weight, grad_bias}); };
  const Tensor grads = apart(grad), images = apart(x), weights = apart(weight);
  if (grad_x) sum_for_images(call, grads, weights, grad_x, window, groups);
  if (grad_weight) sum_for_weight(call, grads, images, grad_weight, window, groups);
  if (grad_bias) sum_rows(call, call.flattened(swapped(grads, 0, 1), 1, 4), grad_bias);
}

void max_pool2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                         std::array<int, 2> size, const Window& window) {
  pool_backward("max_pool2d_backward", false, stream, grad, x, grad_x, size, window);
}

void avg_pool2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                         std::array<int, 2> size, const Window& window) {
  pool_backward("avg_pool2d_backward", true, stream, grad, x, grad_x, size, window);
}

}  // namespace anytile::ops
