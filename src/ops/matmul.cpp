#include "ops/activations.h"
#include "ops/long_sum.h"
#include "ops/matmul_parts.h"

namespace anytile::ops {
namespace {

template <typename T>
void matmul_kernel(const ArrayAs<T, 3>& a, const ArrayAs<T, 3>& b, const ArrayAs<T, 4>& out,
                   const Epilogue<T>& epilogue, MatmulTile tile, bool is_split, bool has_runs, int last_k) {
  const Share share(a.shape(2), tile.k, out.shape(1), is_split);
  const Int i = block_id(0), j = block_id(1), whole = last_k ? a.shape(2) / tile.k : share.end;
  LongSum<T> accumulator({tile.rows, tile.columns}, has_runs);
  const auto add_tiles = [&](const Int& first, const Int& end, int length) {
    accumulator.loop(first, end, [&](const Int& k) {
      const Stored left = a.load_stored({share.batch, i, k}, {tile.rows, length});
      const Stored right = b.load_stored({share.batch, k, j}, {length, tile.columns});
      accumulator.add_mma(left, right);
    });
  };
  add_tiles(share.first, whole, tile.k);
  if (last_k) add_tiles(whole * (tile.k / last_k), ceil_div(a.shape(2), last_k), last_k);
  out.store({share.batch, share.split, i, j}, epilogue(accumulator.total(), j, out.type()));
}

/// With one row, each element of `b` is used once, so vector units keep up with memory. The tile of `b` has
/// the order of axes that `b` has in memory.
template <typename T>
void one_row_kernel(const ArrayAs<T, 3>& a, const ArrayAs<T, 3>& b, const ArrayAs<T, 4>& out,
                    const Epilogue<T>& epilogue, MatmulTile tile, bool is_split, bool has_runs,
                    bool is_transposed) {
  const Share share(a.shape(2), tile.k, out.shape(1), is_split);
  const Int j = block_id(1);
  const Tiling shape = is_transposed ? Tiling{tile.columns, tile.k} : Tiling{tile.k, tile.columns};
  LongSum<T> accumulator(shape, has_runs);
  accumulator.loop(share.first, share.end, [&](const Int& k) {
    const auto row = a.load_vector({share.batch, 0, k}, tile.k);
    accumulator.add(is_transposed ? b.load({share.batch, j, k}, shape) * as_row(row)
                                  : b.load({share.batch, k, j}, shape) * as_column(row));
  });
  out.store({share.batch, share.split, 0, j},
            epilogue(as_row(sum(accumulator.total(), is_transposed ? 1 : 0)), j, out.type()));
}

/// One row on a CPU, whose memory is quickest when one loop reads several rows of `b` at once.
template <typename T>
void rows_at_once_kernel(const ArrayAs<T, 3>& a, const ArrayAs<T, 3>& b, const ArrayAs<T, 4>& out,
                         const Epilogue<T>& epilogue, MatmulTile tile, bool is_split, bool has_runs) {
  const Share share(a.shape(2), tile.k, out.shape(1), is_split);
  const Int j = block_id(1), whole = minimum(share.end, a.shape(2) / tile.k);
  LongSum<T> accumulator({1, tile.columns}, has_runs);
  const auto add_row = [&](const Int& k) {
    accumulator.add(b.load({share.batch, k, j}, {1, tile.columns}) *
                    item(a.load_vector({share.batch, 0, k}, 1)));
  };
  accumulator.loop(share.first, whole, [&](const Int& k) {
    for (int row = 0; row < tile.k; ++row) add_row(k * tile.k + row);
  });
  for (const Int& k : range(whole * tile.k, minimum(share.end * tile.k, a.shape(2)))) add_row(k);
  out.store({share.batch, share.split, 0, j}, epilogue(accumulator.total(), j, out.type()));
}

/// The operand itself if the fast paths can read it, or else a copy whose rows are padded to a multiple of
/// 128 bytes.
Tensor aligned(Call& call, const Tensor& operand) {
  if (is_aligned_matrix(operand)) return operand;
  const bool is_transposed = std::abs(operand.stride(1)) < std::abs(operand.stride(2));
  const Tensor x = sliced(is_transposed ? swapped(operand) : operand, 0, 0,
                          operand.stride(0) == 0 ? 1 : operand.extent(0));
  const Extents padded{x.extent(0), x.extent(1), round_up(x.extent(2), 128 / bytes_of(x.type))};
  const Tensor copied = sliced(call.scratch(x.type, padded), 2, 0, x.extent(2));
  copy_elements(call, x, copied);
  return broadcast(is_transposed ? swapped(copied) : copied, shape_of(operand));
}

void multiply_batches(Call& call, Tensor a, Tensor b, Tensor out, Matmul options) {
  // The kernels are fastest when the rows of `out` are long and contiguous, so this may transpose the
  // problem.
  const bool is_by_columns = !options.bias && out.stride(1) == 1 && out.stride(2) != 1;
  if (out.extent(1) > 1 && (out.extent(2) == 1 || is_by_columns)) {
    options.bias = broadcast(options.bias, {out.extent(1)});
    std::tie(a, b, out) = std::tuple{swapped(b), swapped(a), swapped(out)};
  }
  const MatmulPlan plan = plan_matmul(call, a, b);
  if (plan.aligns_operands) {
    a = aligned(call, a);
    b = aligned(call, b);
  }
  const int64_t batches = out.extent(0), rows = out.extent(1), columns = out.extent(2);
  const bool is_split = plan.splits > 1;
  const Tensor target = target_of_splits(call, out, a.type, plan.splits);
  const Grid grid{ceil_div(rows, plan.tile.rows), ceil_div(columns, plan.tile.columns),
                  batches * plan.splits};
  const Matmul& at_once = is_split ? Matmul() : options;
  with_float_for(a.type, [&]<typename T>(T) {
    if (rows > 1)
      call.launch(plan.choices, "matmul", matmul_kernel<T>, grid, a, b, target, at_once, plan.tile, is_split,
                  plan.has_runs, plan.last_k);
    else if (!plan.is_transposed && !call.hardware().is_gpu())
      call.launch("matmul_one_row", rows_at_once_kernel<T>, grid, a, b, target, at_once, plan.tile, is_split,
                  plan.has_runs);
    else
      call.launch("matmul_one_row", one_row_kernel<T>, grid, a, plan.is_transposed ? swapped(b) : b, target,
                  at_once, plan.tile, is_split, plan.has_runs, plan.is_transposed);
  });
  join_splits(call, target, out, options);
}

/// Checks that a scale is one number, and returns it as a vector.
Tensor checked_scale(Call& call, const Tensor& scale, const Tensor& out) {
  call.require_floats(scale);
  call.require(!scale || size_of(scale) == 1, "a scale must be one number");
  return call.apart(merged(scale, 0, scale.rank), {out});
}

}  // namespace

void matmul(const On& stream, const Tensor& a, const Tensor& b, const Tensor& out, const Matmul& options) {
  Call call("matmul", stream,
            {{"a", a},
             {"b", b},
             {"bias", options.bias, kOptional},
             {"scale_a", options.scale_a, kOptional},
             {"scale_b", options.scale_b, kOptional},
             {"out", out, kOptional}});
  if (!is_fp8(a.type) || !is_fp8(b.type)) {
    call.require(a.type == b.type, "a and b must be of one type, or both of FP8; copy converts");
    call.require_floats(a);
  }
  call.require(a.rank > 0 && b.rank > 0, "a and b must each have an axis");
  Tensor left = a.rank == 1 ? with_axis(a, 0) : a, right = b.rank == 1 ? with_axis(b, 1) : b;
  const int64_t rows = left.extent(-2), k = left.extent(-1), columns = right.extent(-1);
  call.require(k == right.extent(-2), "a must have as many columns as b has rows");
  const std::optional<Extents> batch = common_shape(leading_shape(left, 2), leading_shape(right, 2));
  call.require(batch.has_value(), "the leading axes of a and b do not broadcast together");
  const auto batch_of = [&](std::initializer_list<int64_t> last) {
    Extents shape = *batch;
    shape.insert(shape.end(), last);
    return shape;
  };
  call.require_floats(options.bias);
  call.require_shape(options.bias, {columns});
  call.require_floats(out);
  Extents shape = *batch;
  if (a.rank > 1) shape.push_back(rows);
  if (b.rank > 1) shape.push_back(columns);
  Tensor result = call.output(out, out ? out.type : is_fp8(a.type) ? DType::BFloat16 : a.type, shape);
  const Matmul epilogue{call.apart(options.bias, {result}), options.activation,
                        checked_scale(call, options.scale_a, result),
                        checked_scale(call, options.scale_b, result)};
  if (size_of(result) == 0) return;

  left = broadcast(call.apart(left, {result}), batch_of({rows, k}));
  right = broadcast(call.apart(right, {result}), batch_of({k, columns}));
  if (b.rank == 1) result = with_axis(result, -1);
  if (a.rank == 1) result = with_axis(result, -2);
  // A batch of matrices that share one `b` is multiplied as one tall matrix.
  while (result.rank > 2 && (right.stride(-3) == 0 || right.extent(-3) == 1)) {
    const int last = result.rank - 1;
    const Tensor tall = merged(left, last - 2, last), tall_result = merged(result, last - 2, last);
    if (!tall || !tall_result || tall.extent(-2) > kMaxExtent) break;
    left = tall;
    result = tall_result;
    right = at_index(right, -3);
  }
  const auto launch = [&](const Tensor& x, const Tensor& y, const Tensor& to) {
    multiply_batches(call, x, y, to, epilogue);
  };
  in_parts(result.rank - 2, 1, launch, left, right, result);
}

}  // namespace anytile::ops
