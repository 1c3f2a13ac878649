// One kernel sums over keys for the queries' gradient, and another over queries for the keys' and values'.
// Both compute the weights again, which spares atomics, and so every run gives the same bits.
#include <numbers>

#include "ops/attention.h"
#include "ops/rows.h"

namespace anytile::ops {
namespace {

using std::numbers::log2e;

/// Finds what all of a query's weights have in common: an offset of their exponents, and a term of their
/// gradients.
template <typename T>
void prepare_kernel(const ArrayAs<T, 3>& grad, const ArrayAs<T, 3>& out, const ArrayAs<T, 2>& logsumexp,
                    const ArrayAs<T, 2>& offsets, const ArrayAs<T, 2>& means, RowTiling tiling) {
  const Rows<T> rows(out, tiling);
  const auto grads = rows.read(grad), outs = rows.read(out);
  const auto logs = rows.one_for_each(logsumexp);  // Minus infinity for a query that sees no key.
  rows.write_one_for_each(offsets, where(logs == kLowest<T>, 0, logs * log2e));
  rows.write_one_for_each(means, rows.sum([&](const Int& piece) { return grads(piece) * outs(piece); }));
}

template <typename T>
void queries_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                    const ArrayAs<T, 4>& v, const ArrayAs<T, 3>& all_offsets,
                    const ArrayAs<T, 3>& mean_slopes, const ArrayAs<T, 4>& grad_q, const Scalar<T>& scale,
                    AttentionTile tile, bool causal) {
  const Int i = block_id(0), head = block_id(1), batch = block_id(2),
            key_head = head / (q.shape(1) / k.shape(1));
  const Sight sight(i, q.shape(2), k.shape(2), causal, tile);
  const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
  const Stored grads = grad.load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
  const auto offsets = as_column(all_offsets.load_vector({batch, head, i}, tile.queries));
  const auto means = as_column(mean_slopes.load_vector({batch, head, i}, tile.queries));
  const Scalar<T> to_exponent = scale * log2e;
  auto total = zeros<T>({tile.queries, tile.features});
  for (const Int& j : range(sight.key_tiles())) {
    const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
    const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
    auto scores = mma(queries, keys.transposed(), zeros<T>({tile.queries, tile.keys}));
    const auto slopes = mma(grads, values.transposed(), zeros<T>({tile.queries, tile.keys}));
    sight.hide(scores, j, kLowest<T>);
    total = mma(k.convert(power_of_two(scores * to_exponent - offsets) * (slopes - means)), keys, total);
  }
  grad_q.store({batch, head, i, 0}, total * scale);
}

/// Its scores have a row for each key. Queries past the end are zeros, and add nothing.
template <typename T>
void keys_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                 const ArrayAs<T, 4>& v, const ArrayAs<T, 3>& all_offsets, const ArrayAs<T, 3>& mean_slopes,
                 const Optional<T, 4>& grad_k, const Optional<T, 4>& grad_v, const Scalar<T>& scale,
                 AttentionTile tile, bool causal, bool is_grouped) {
  // Blocks of unequal work are started from the last, and the first keys have the most.
  const Int j = causal ? num_blocks(0) - 1 - block_id(0) : block_id(0), key_head = block_id(1),
            batch = block_id(2);
  const Int diagonal = j * tile.keys - (k.shape(2) - q.shape(2));  // The first query that sees the first key.
  const Int first = causal ? maximum(diagonal, 0) / tile.queries : Int(0);
  const Int count = ceil_div(q.shape(2), tile.queries) - first,
            group = is_grouped ? q.shape(1) / k.shape(1) : Int(1);
  const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
  const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
  const Scalar<T> to_exponent = scale * log2e;
  auto for_keys = zeros<T>({tile.keys, tile.features}),
       for_values = zeros<T>({tile.keys, tile.value_features});
  for (const Int& turn : range(count * group)) {
    const Int i = first + turn / group, head = key_head * group + turn % group;
    const auto offsets = all_offsets.load_vector({batch, head, i}, tile.queries);
    const auto means = mean_slopes.load_vector({batch, head, i}, tile.queries);
    const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
    const Stored grads = grad.load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
    auto scores = mma(keys, queries.transposed(), zeros<T>({tile.keys, tile.queries}));
    const auto slopes = mma(values, grads.transposed(), zeros<T>({tile.keys, tile.queries}));
    if (causal)
      if_(i * tile.queries < diagonal + tile.keys - 1, [&] {
        const auto first_to_see = diagonal - i * tile.queries + as_column(arange(tile.keys));
        scores = where(arange(tile.queries) >= first_to_see, scores, kLowest<T>);
      });
    const auto weights = power_of_two(scores * to_exponent - offsets);
    if (grad_v) for_values = mma(v.convert(weights), grads, for_values);
    if (grad_k) for_keys = mma(k.convert(weights * (slopes - means)), queries, for_keys);
  }
  if (grad_k) grad_k->store({batch, key_head, j, 0}, for_keys * scale);
  if (grad_v) grad_v->store({batch, key_head, j, 0}, for_values);
}

/// Of the positions that a block keeps, by those that it loops over.
Tiling scores_for(const Hardware& hardware, const Tensor& q, const Tensor& v) {
  const int64_t row_bytes = std::max(q.extent(3), v.extent(3)) * bytes_of(q.type);
  if (hardware.is_emulated) return {64, 32};
  if (hardware.kind == Hardware::Kind::Interpreter) return {32, 32};
  if (!hardware.is_gpu()) return {128, 128};
  if (bytes_of(q.type) > 2) return row_bytes > 512 ? Tiling{16, 16} : Tiling{32, 32};
  if (hardware.kind == Hardware::Kind::Gpu) return {row_bytes > 256 ? 32 : 64, 32};
  return {128, row_bytes > 256 ? 32 : 64};
}

}  // namespace

void attention_backward(const On& stream, const Tensor& grad, const Tensor& q, const Tensor& k,
                        const Tensor& v, const Tensor& out, const Tensor& logsumexp, const Tensor& grad_q,
                        const Tensor& grad_k, const Tensor& grad_v, const Attention& options) {
  Call call("attention_backward", stream,
            {{"grad", grad},
             {"q", q},
             {"k", k},
             {"v", v},
             {"out", out},
             {"logsumexp", logsumexp},
             {"grad_q", grad_q, kOptional},
             {"grad_k", grad_k, kOptional},
             {"grad_v", grad_v, kOptional}});
  call.require(!options.lengths, "there is no backward pass with lengths; slice k and v");
  const double scale = check_attention(call, q, k, v, options);
  for (const Tensor* x : {&grad, &out})
    call.require_like(*x, q.type, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.require_like(logsumexp, working_type(q.type), leading_shape(q, 1));
  call.optional_output(grad_q, q.type, shape_of(q));
  call.optional_output(grad_k, q.type, shape_of(k));
  call.optional_output(grad_v, q.type, shape_of(v));
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_q, grad_k, grad_v}); };
  // The gradient of a sum is one number, broadcast, which no fast path reads.
  const Tensor grads = grad.stride(3) == 1 ? apart(grad) : call.dense_copy(grad);
  const Tensor queries = apart(q), keys = apart(k), values = apart(v);
  const Tensor offsets = call.scratch(logsumexp.type, shape_of(logsumexp));
  const Tensor means = call.scratch(logsumexp.type, shape_of(logsumexp));
  const Tiling scores = scores_for(call.hardware(), q, v);
  with_float_for(q.type, [&]<typename T>(T) {
    const auto prepare = [&](const Tensor& slopes, const Tensor& outs, const auto&... by_query) {
      const RowTiling tiling = tiling_of_rows(call, outs, 2);
      call.launch("attention_prepare", prepare_kernel<T>, grid_of_rows(outs, tiling), slopes, outs,
                  by_query..., tiling);
    };
    in_parts(3, 2, prepare, grads, out, logsumexp, offsets, means);
    if (grad_q)
      call.launch("attention_queries", queries_kernel<T>,
                  {ceil_div(q.extent(2), scores.rows), q.extent(1), q.extent(0)}, grads, queries, keys,
                  values, offsets, means, grad_q, scale, attention_tile(scores, q, v), options.causal);
    const auto for_keys = [&](const Tensor& to_keys, const Tensor& to_values) {
      if (!to_keys && !to_values) return;
      call.launch(
          "attention_keys", keys_kernel<T>, {ceil_div(k.extent(2), scores.rows), k.extent(1), k.extent(0)},
          grads, queries, keys, values, offsets, means, to_keys, to_values, scale,
          attention_tile({scores.columns, scores.rows}, q, v), options.causal, q.extent(1) != k.extent(1));
    };
    if (!call.hardware().is_gpu() || std::max(q.extent(3), v.extent(3)) <= 128)
      return for_keys(grad_k, grad_v);
    // Both sums would not fit in registers.
    for_keys(grad_k, {});
    for_keys({}, grad_v);
  });
}

}  // namespace anytile::ops
