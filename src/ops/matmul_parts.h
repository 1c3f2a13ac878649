// What the library's matmuls share: split-K, and the epilogue.
#pragma once

#include "ops/activations.h"
#include "ops/matmul_plan.h"

namespace anytile::ops {

/// Scales the accumulator, adds the bias and applies the activation, before the store.
template <typename T>
struct Epilogue {
  Optional<T, 1> bias, scale_a, scale_b;
  Activation activation;

  Tile<T, 2> operator()(Tile<T, 2> total, const Int& column_tile, DType result) const {
    if (scale_a || scale_b) {
      const auto number = [](const Optional<T, 1>& scale) {
        return scale ? scale->load_vector({0}, 1) : ones<T>({1});
      };
      total *= number(scale_a) * number(scale_b);
    }
    if (bias) total += bias->load_vector({column_tile}, static_cast<int>(total.shape(1)));
    return activated(total, activation, result);
  }
};

template <typename T>
struct Parameter<Epilogue<T>> {
  using Given = Matmul;
  using Vector = Parameter<Optional<T, 1>>;

  static void pass(Arguments& arguments, const Matmul& options) {
    for (const Tensor* array : {&options.bias, &options.scale_a, &options.scale_b})
      Vector::pass(arguments, *array);
    arguments.add_constant(options.activation);
  }
  static Epilogue<T> receive(size_t& next, const Matmul& options) {
    return {Vector::receive(next, options.bias), Vector::receive(next, options.scale_a),
            Vector::receive(next, options.scale_b), options.activation};
  }
};

/// A tile block's part of K, under split-K. The operands are [batch, row, column], and `out` is [batch,
/// split, row, column].
struct Share {
  Int batch = block_id(2), split = 0, first = 0, end;

  Share(const Int& k, int tile_k, const Int& splits, bool is_split) : end(ceil_div(k, tile_k)) {
    if (!is_split) return;
    const Int each = ceil_div(end, splits);
    batch = block_id(2) / splits;
    split = block_id(2) % splits;
    first = split * each;
    end = minimum(end, first + each);
  }
};

/// Adds up the partial results of split-K. `partials` is [batch, row, split, column], and a tile covers the
/// splits.
template <typename T>
void add_partials_kernel(const ArrayAs<T, 4>& partials, const ArrayAs<T, 3>& out, const Epilogue<T>& epilogue,
                         Tiling tile) {
  const auto total = sum(partials.load({block_id(2), block_id(1), 0, block_id(0)}, tile), 0, keepdims);
  out.store({block_id(2), block_id(1), block_id(0)}, epilogue(total, block_id(0), out.type()));
}

/// Where a kernel writes its result, as [batch, split, row, column]. `out` is [batch, row, column].
inline Tensor target_of_splits(Call& call, const Tensor& out, DType operands, int64_t splits) {
  return splits > 1
             ? call.scratch(working_type(operands), {out.extent(0), splits, out.extent(1), out.extent(2)})
             : with_axis(out, 1);
}

inline void join_splits(const Call& call, const Tensor& target, const Tensor& out, const Matmul& options) {
  if (target.extent(1) == 1) return;
  const int splits = covering(target.extent(1), 2, kMaxMatmulSplits);
  const Tiling tile{splits, std::max(32, 1024 / splits)};
  with_float_for(target.type, [&]<typename T>(T) {
    call.launch("matmul_join", add_partials_kernel<T>,
                {ceil_div(out.extent(2), tile.columns), out.extent(1), out.extent(0)}, swapped(target, 1, 2),
                out, options, tile);
  });
}

}  // namespace anytile::ops
