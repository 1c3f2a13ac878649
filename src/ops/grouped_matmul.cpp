// Runs of rows, each multiplied by a matrix of its own, as a mixture of experts needs.
#include "ops/long_sum.h"
#include "ops/matmul_plan.h"
#include "ops/packed.h"

namespace anytile::ops {
namespace {

constexpr const char* kBadGroups =
    "grouped_matmul: cumulative lengths must start at 0, never fall, and end within the rows";

template <typename T>
void grouped_kernel(const ArrayAs<T, 2>& a, const ArrayAs<T, 3>& b, const ArrayAs<int, 2>& tiles,
                    const ArrayAs<T, 2>& out, MatmulTile tile, bool has_runs) {
  const PackedTile planned(tiles, block_id(1));
  const Int start = planned[PackedTile::kStart], count = planned[PackedTile::kCount],
            group = planned[PackedTile::kSequence];
  const Int i = planned[PackedTile::kTile], j = block_id(0);
  const ArrayAs<T, 2> rows = a.part(0, start, count);
  LongSum<T> total({tile.rows, tile.columns}, has_runs);
  total.loop(0, where(planned[PackedTile::kOtherCount] > 0, ceil_div(a.shape(1), tile.k), 0),
             [&](const Int& k) {
               const Stored left = rows.load_stored({i, k}, {tile.rows, tile.k});
               total.add_mma(left, b.load_stored({group, k, j}, {tile.k, tile.columns}));
             });
  if_(planned[PackedTile::kIsNeeded] != 0, [&] { out.part(0, start, count).store({i, j}, total.total()); });
}

template <typename T>
void grouped_weights_kernel(const ArrayAs<T, 2>& a, const ArrayAs<T, 2>& grad,
                            const ArrayAs<int64_t, 1>& starts, const ArrayAs<T, 3>& grad_b, MatmulTile tile,
                            bool has_runs, const RangeCheck& check) {
  const Int i = block_id(0), j = block_id(1), group = block_id(2);
  const Scalar<int64_t> first = item(starts.load_vector({group}, 1)),
                        end = item(starts.load_vector({group + 1}, 1));
  const Scalar<bool> fits = first >= 0 && first <= end && end <= a.shape(0);
  check.require(fits);
  const Int start = where(fits, astype<int>(first), 0), count = where(fits, astype<int>(end), 0) - start;
  const ArrayAs<T, 2> inputs = a.part(0, start, count), grads = grad.part(0, start, count);
  LongSum<T> total({tile.rows, tile.columns}, has_runs);
  total.loop(0, ceil_div(count, tile.k), [&](const Int& k) {
    const Stored left = inputs.load_stored({k, i}, {tile.k, tile.rows}).transposed();
    total.add_mma(left, grads.load_stored({k, j}, {tile.k, tile.columns}));
  });
  grad_b.store({group, i, j}, total.total());
}

void check_groups(const Call& call, const Tensor& a, const Tensor& b, const Tensor& starts) {
  call.require(a.rank == 2 && b.rank == 3 && a.extent(1) == b.extent(1),
               "a must be [row, k], and b [group, k, column]");
  call.require_floats(a);
  call.require(a.type == b.type, "a and b must be of one type; copy converts");
  call.require_integers(starts);
  call.require_shape(starts, {b.extent(0) + 1});
}

void multiply_groups(Call& call, const Tensor& a, const Tensor& b, const Tensor& starts, const Tensor& out) {
  if (size_of(out) == 0) return;
  MatmulTile tile = large_matmul_tile(call.hardware(), a.type);
  tile.rows = covering(2 * a.extent(0) / std::max<int64_t>(b.extent(0), 1), 16, tile.rows);
  const PackedAxis rows{starts, a.extent(0)};
  const Tensor tiles = plan_packed_tiles(call, rows, rows, tile.rows, kBadGroups);
  with_float_for(a.type, [&]<typename T>(T) {
    call.launch("grouped_matmul", grouped_kernel<T>, {ceil_div(out.extent(1), tile.columns), tiles.extent(0)},
                a, b, tiles, out, tile,
                mma_needs_runs(call.hardware(), a.type, a.extent(1) / tile.k, tile.rows * tile.columns));
  });
}

}  // namespace

void grouped_matmul(const On& stream, const Tensor& a, const Tensor& b, const Tensor& cumulative_lengths,
                    const Tensor& out) {
  Call call("grouped_matmul", stream,
            {{"a", a}, {"b", b}, {"cumulative_lengths", cumulative_lengths}, {"out", out, kOptional}});
  check_groups(call, a, b, cumulative_lengths);
  const Tensor result = call.output(out, a.type, {a.extent(0), b.extent(2)});
  multiply_groups(call, call.apart(a, {result}), call.apart(b, {result}), cumulative_lengths, result);
}

void grouped_matmul_backward(const On& stream, const Tensor& grad, const Tensor& a, const Tensor& b,
                             const Tensor& cumulative_lengths, const Tensor& grad_a, const Tensor& grad_b) {
  Call call("grouped_matmul_backward", stream,
            {{"grad", grad},
             {"a", a},
             {"b", b},
             {"cumulative_lengths", cumulative_lengths},
             {"grad_a", grad_a, kOptional},
             {"grad_b", grad_b, kOptional}});
  check_groups(call, a, b, cumulative_lengths);
  call.require_like(grad, a.type, {a.extent(0), b.extent(2)});
  call.optional_output(grad_a, a.type, shape_of(a));
  call.optional_output(grad_b, a.type, shape_of(b));
  const auto apart = [&](const Tensor& x) { return call.apart(x, {grad_a, grad_b}); };
  const Tensor grads = apart(grad), inputs = apart(a), starts = apart(cumulative_lengths);
  if (grad_a) multiply_groups(call, grads, swapped(apart(b)), starts, grad_a);
  if (!grad_b) return;
  const MatmulTile tile = large_matmul_tile(call.hardware(), a.type);
  with_float_for(a.type, [&]<typename T>(T) {
    call.launch("grouped_matmul_weights", grouped_weights_kernel<T>,
                {ceil_div(b.extent(1), tile.rows), ceil_div(b.extent(2), tile.columns), b.extent(0)}, inputs,
                grads, starts, grad_b, tile,
                mma_needs_runs(call.hardware(), a.type, a.extent(0) / tile.k, tile.rows * tile.columns),
                call.range_check(kBadGroups));
  });
}

}  // namespace anytile::ops
