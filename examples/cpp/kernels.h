// Kernels of ../kernels.py, in C++. A parameter that is a plain int is compiled in.
#pragma once

#include <anytile/anytile.h>

#include <cmath>
#include <numbers>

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

/// c = a @ b, on a one-dimensional grid with grouped rasterisation, in groups of 16 tile rows.
template <typename T>
void matmul_grouped_order(Matrix<T> a, Matrix<T> b, Matrix<T> c, int tm, int tn, int tk) {
  auto blocks_in_group = 16 * ceil_div(c.shape(1), tn);
  auto first_row = block_id(0) / blocks_in_group * 16;
  auto height = minimum(ceil_div(c.shape(0), tm) - first_row, 16);
  auto within = block_id(0) % blocks_in_group;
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

/// On arrays of [head, position, feature], with a tile block for each tm queries of each head.
template <typename T>
void attention(Array<T, 3> q, Array<T, 3> k, Array<T, 3> v, Array<T, 3> out, int features, bool causal,
               int tm, int tn) {
  auto i = block_id(0), head = block_id(1);
  const double scale = std::numbers::log2e / std::sqrt(features);
  const auto rows_of = [&](Array<T, 3> x, Scalar<int> index, int count) {
    return reshape(load(x, {head, index, 0}, {1, count, features}, {Padding::Zero}), {count, features});
  };
  auto queries = rows_of(q, i, tm);
  auto largest = full<float>({tm, 1}, -INFINITY), weight = zeros<float>({tm, 1}),
       total = zeros<float>({tm, features});
  auto end = causal ? minimum((i + 1) * tm, k.shape(1)) : k.shape(1);
  for (auto j : range(ceil_div(end, tn))) {
    auto scores = mma(queries, transpose(rows_of(k, j, tn)), zeros<float>({tm, tn}));
    if_((j + 1) * tn > (causal ? minimum(i * tm, end) : end), [&] {
      auto last = causal ? i * tm + expand_dims(arange(tm), 1) : full<int>({1, 1}, end);
      scores = where(arange(tn) <= minimum(last, end - 1) - j * tn, scores, -INFINITY);
    });
    auto new_largest = maximum(largest, max(scores, 1, keepdims) * scale);
    auto weights = exp2(scores * scale - new_largest, {.flush_to_zero = true});
    auto decay = exp2(largest - new_largest, {.flush_to_zero = true});
    weight = weight * decay + sum(weights, 1, keepdims);
    auto values = rows_of(v, j, tn);
    total = mma(astype<T>(weights), values, total * decay);
    largest = new_largest;
  }
  store(out, {head, i, 0}, reshape(astype<T>(total * (1 / weight)), {1, tm, features}));
}

}  // namespace kernels
