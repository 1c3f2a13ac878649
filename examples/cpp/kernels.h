// The kernels of ../kernels.py, in C++. A parameter that is a plain int is compiled in.
#pragma once

#include <anytile/anytile.h>

namespace kernels {

using namespace anytile;
using Vector = Array<float, 1>;
template <typename T>
using Matrix = Array<T, 2>;

inline void vector_add(Vector a, Vector b, Vector c, int tile) {
  auto i = block_id(0);
  store(c, {i}, load(a, {i}, {tile}) + load(b, {i}, {tile}));
}

inline void vector_add_gather(Vector a, Vector b, Vector c, int tile) {
  auto at = block_id(0) * tile + arange(tile);
  scatter(c, at, gather(a, at) + gather(b, at));
}

inline void matrix_add_gather(Matrix<float> a, Matrix<float> b, Matrix<float> c, int tile_rows,
                              int tile_columns) {
  auto rows = block_id(0) * tile_rows + arange(tile_rows);
  auto columns = block_id(1) * tile_columns + arange(tile_columns);
  std::tuple at{expand_dims(rows, 1), expand_dims(columns, 0)};
  scatter(c, at, gather(a, at) + gather(b, at));
}

/// c = a @ b, on a two-dimensional grid.
template <typename T>
void matmul(Matrix<T> a, Matrix<T> b, Matrix<T> c, int tm, int tn, int tk) {
  auto i = block_id(0), j = block_id(1);
  auto total = zeros<float>({tm, tn});
  for (auto k : range(num_tiles(a, 1, {tm, tk}))) {
    auto left = load(a, {i, k}, {tm, tk}, {Padding::Zero});
    auto right = load(b, {k, j}, {tk, tn}, {Padding::Zero});
    total = mma(left, right, total);
  }
  store(c, {i, j}, astype<T>(total));
}

/// c = a @ b, on a one-dimensional grid whose blocks go down bands of 16 tile rows.
template <typename T>
void matmul_banded(Matrix<T> a, Matrix<T> b, Matrix<T> c, int tm, int tn, int tk) {
  auto blocks_in_band = 16 * ceil_div(c.shape(1), tn);
  auto first_row = block_id(0) / blocks_in_band * 16;
  auto height = minimum(ceil_div(c.shape(0), tm) - first_row, 16);
  auto within = block_id(0) % blocks_in_band;
  auto i = first_row + within % height, j = within / height;
  auto total = zeros<float>({tm, tn});
  for (auto k : range(num_tiles(a, 1, {tm, tk}))) {
    auto left = load(a, {i, k}, {tm, tk}, {Padding::Zero});
    auto right = load(b, {k, j}, {tk, tn}, {Padding::Zero});
    total = mma(left, right, total);
  }
  store(c, {i, j}, astype<T>(total));
}

/// c = a @ b.T
template <typename T>
void matmul_transposed(Matrix<T> a, Matrix<T> b, Matrix<T> c, int tm, int tn, int tk) {
  auto i = block_id(0), j = block_id(1);
  auto total = zeros<float>({tm, tn});
  for (auto k : range(num_tiles(a, 1, {tm, tk}))) {
    auto left = load(a, {i, k}, {tm, tk}, {Padding::Zero});
    auto right = load(b, {j, k}, {tn, tk}, {Padding::Zero});
    total = mma(left, transpose(right), total);
  }
  store(c, {i, j}, astype<T>(total));
}

/// Along rows of at most tile_columns elements.
template <typename T>
void softmax(Matrix<T> x, Matrix<T> y, int tile_rows, int tile_columns) {
  Index<2> index{block_id(0), 0};
  auto rows = astype<float>(load(x, index, {tile_rows, tile_columns}, {Padding::NegativeInfinity}));
  auto weights = exp(rows - max(rows, 1, keepdims));
  store(y, index, astype<T>(weights / sum(weights, 1, keepdims)));
}

}  // namespace kernels
