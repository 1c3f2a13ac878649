// Convolution and pooling, on images of [batch, channel, row, column].
#include "ops/rows.h"
#include "ops/window.h"

namespace anytile::ops {
namespace {

template <typename T>
void convolution_kernel(const ArrayAs<T, 4>& x, const ArrayAs<T, 3>& weight, const Optional<T, 2>& bias,
                        const ArrayAs<T, 4>& out, std::array<int, 2> size, Window window, MatmulTile tile,
                        bool has_runs) {
  sum_over_taps<T>(
      x, weight, bias, out, size, tile, has_runs,
      [&](int axis, const auto& place, const auto& offset) { return source(window, axis, place, offset); });
}

/// A tile is channels by output positions.
template <typename T>
void pooling_kernel(const ArrayAs<T, 4>& x, const ArrayAs<T, 4>& out, std::array<int, 2> size, Window window,
                    bool averages, Tiling tile) {
  const auto channel = as_column(block_id(1) * tile.rows + arange(tile.rows));
  const auto place = as_row(block_id(0) * tile.columns + arange(tile.columns));
  const auto row = place / out.shape(3), column = place % out.shape(3);
  auto total = filled(tile, averages ? 0 : kLowest<T>);
  for (const Int& tap : range(size[0] * size[1])) {
    const auto y = source(window, 0, row, tap / size[1]), z = source(window, 1, column, tap % size[1]);
    const auto next = x.gather(std::tuple{block_id(2), channel, y, z});
    const auto is_inside = y >= 0 && y < x.shape(2) && z >= 0 && z < x.shape(3);
    total = averages ? total + next : where(is_inside, maximum(total, next, {.propagate_nan = true}), total);
  }
  out.scatter(std::tuple{block_id(2), channel, row, column}, averages ? total / (size[0] * size[1]) : total);
}

Extents shape_of_output(const Call& call, const Tensor& x, int64_t channels, std::array<int64_t, 2> size,
                        const Window& window) {
  Extents shape{x.extent(0), channels};
  for (const int axis : {0, 1}) {
    call.require(
        size[axis] > 0 && window.stride[axis] > 0 && window.dilation[axis] > 0 && window.padding[axis] >= 0,
        "the window's size, stride and dilation must be positive, and its padding not negative");
    const int64_t padded = x.extent(2 + axis) + 2 * int64_t{window.padding[axis]};
    const int64_t reach = (size[axis] - 1) * window.dilation[axis] + 1;
    call.require(reach <= padded, "the window is larger than the padded image");
    call.require(padded <= kMaxExtent, "the padded image is too large");
    shape.push_back((padded - reach) / window.stride[axis] + 1);
  }
  call.require(std::max(shape[2] * shape[3], size[0] * size[1]) <= kMaxExtent,
               "the image or the window is too large");
  return shape;
}

void check_images(const Call& call, const Tensor& x) {
  call.require(x.rank == 4, "x must be [batch, channel, row, column]");
  call.require_floats(x);
}

void pool(const char* name, bool averages, const On& stream, const Tensor& x, const Tensor& out,
          std::array<int, 2> size, const Window& window) {
  Call call(name, stream, {{"x", x}, {"out", out, kOptional}});
  const Extents shape = check_pooling(call, x, size, window);
  const Tensor result = call.output(out, x.type, shape), images = call.apart(x, {result});
  const int places = covering(shape[2] * shape[3], 1, 128);
  const Tiling tile{512 / places, places};
  const Grid grid{ceil_div(shape[2] * shape[3], tile.columns), ceil_div(shape[1], tile.rows), shape[0]};
  with_float_for(x.type, [&]<typename T>(T) {
    call.launch(name, pooling_kernel<T>, grid, images, result, size, window, averages, tile);
  });
}

}  // namespace

Extents check_pooling(const Call& call, const Tensor& x, std::array<int, 2> size, const Window& window) {
  check_images(call, x);
  return shape_of_output(call, x, x.extent(1), {size[0], size[1]}, window);
}

Extents check_convolution(const Call& call, const Tensor& x, const Tensor& weight, const Window& window,
                          int groups) {
  check_images(call, x);
  call.require(weight.rank == 4 && weight.type == x.type, "weight must have four axes, and the type of x");
  call.require(groups > 0 && weight.extent(0) % groups == 0 && weight.extent(1) * groups == x.extent(1),
               fmt::format("the channels of x and weight do not make {} groups", groups));
  return shape_of_output(call, x, weight.extent(0), {weight.extent(2), weight.extent(3)}, window);
}

void conv2d(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& out,
            const Window& window, int groups) {
  Call call("conv2d", stream,
            {{"x", x}, {"weight", weight}, {"bias", bias, kOptional}, {"out", out, kOptional}});
  const Extents shape = check_convolution(call, x, weight, window, groups);
  call.require_floats(bias);
  call.require_shape(bias, {weight.extent(0)});
  const Tensor result = call.output(out, x.type, shape), images = call.apart(x, {result});
  const Tensor weights = divided(call.flattened(call.apart(weight, {result}), 1, 4), 0, groups);
  const Tensor biases = divided(call.apart(bias, {result}), 0, groups);
  const MatmulTile tile = convolution_tile(call.hardware(), x.type, weights.extent(1));
  const Grid grid{ceil_div(shape[2] * shape[3], tile.columns),
                  groups * ceil_div(weights.extent(1), tile.rows), shape[0]};
  const std::array size{static_cast<int>(weight.extent(2)), static_cast<int>(weight.extent(3))};
  const bool has_runs =
      mma_needs_runs(call.hardware(), x.type, ceil_div(weights.extent(2), tile.k), tile.rows * tile.columns);
  with_float_for(x.type, [&]<typename T>(T) {
    call.launch("conv2d", convolution_kernel<T>, grid, images, weights, biases, result, size, window, tile,
                has_runs);
  });
}

void max_pool2d(const On& stream, const Tensor& x, const Tensor& out, std::array<int, 2> size,
                const Window& window) {
  pool("max_pool2d", false, stream, x, out, size, window);
}

void avg_pool2d(const On& stream, const Tensor& x, const Tensor& out, std::array<int, 2> size,
                const Window& window) {
  pool("avg_pool2d", true, stream, x, out, size, window);
}

}  // namespace anytile::ops
