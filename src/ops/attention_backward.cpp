// One kernel sums over keys for the queries' gradient, and another over queries for the keys' and values'.
// Both compute the weights again, which avoids atomics, so every run gives the same bits.
#include <numbers>

#include "ops/attention.h"

namespace anytile::ops {
namespace {

using std::numbers::log2e;

/// The numbers that the backward pass needs for each query, as rows of an array of [batch, head, statistic,
/// query]. A weight is `2^((score - largest) * scale * log2(e) - offset)`. Its gradient is called its slope,
/// and its score's gradient is `weight * (slope - mean slope)`.
enum Statistic : int {
  kOffset,
  kMeanSlope,
  kLargest,
  kHasLargest,  ///< Uniform within a tile of `prepare_kernel`. Where it is 0, so is `largest`.
  kStatistics,
};

/// The gradients of the weights, from the rows of `x` and `y`: the result's gradients and the values, in
/// either order.
template <typename T>
Tile<T, 2> slopes_of(const Sequence<T>& sequence, const Stored& x, const Stored& y, Tiling shape,
                     const Int& head, const Int& j) {
  return sequence.with_dropout_gain(sequence.dropped(mma(x, y.transposed(), filled<T>(shape, 0)), head, j));
}

/// The statistics of one tile of queries.
template <typename T>
struct QueryStatistics {
  const ArrayAs<T, 4>& all;
  Int batch, head, tile;
  int queries;

  Tile<T, 1> load(Statistic which) const { return all.load_vector({batch, head, int{which}, tile}, queries); }
  /// This tile of queries must lie within one tile of `prepare_kernel`.
  Scalar<bool> has_largest() const {
    return item(all.load_vector({batch, head, int{kHasLargest}, tile * queries}, 1)) != 0;
  }
  void store(Statistic which, const Tile<T, 2>& column) const {
    all.store({batch, head, int{which}, tile}, reshape(column, {queries}));
  }
};

/// The statistics usually follow from the results of the forward pass. But a rounded logsumexp has too few
/// fraction bits for the weights once it is large, and the softmax is then so sharp that `slope - mean slope`
/// is mostly the rounding error of `out`. A tile of queries with a logsumexp over `limit` recomputes them
/// from the keys.
template <typename T>
void prepare_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                    const ArrayAs<T, 4>& v, const ArrayAs<T, 4>& out, const ArrayAs<T, 3>& logsumexp,
                    const ArrayAs<T, 4>& all_statistics, const AttentionVariant<T>& variant,
                    const Scalar<T>& limit, AttentionTile tile) {
  const Tiling of_grads{tile.queries, tile.value_features}, of_scores{tile.queries, tile.keys};
  const Sequence<T> sequence(variant, Sequence<T>::Owns::Queries, block_id(0), q.shape(2), k.shape(2),
                             of_scores);
  const Int& i = sequence.tile();
  const Int head = block_id(1), batch = block_id(2);
  const ArrayAs<T, 4> own_statistics = sequence.own(all_statistics, 3), own_grad = sequence.own(grad);
  const QueryStatistics<T> statistics{own_statistics, batch, head, i, tile.queries};
  const auto given = as_column(sequence.own(logsumexp).load_vector({batch, head, i}, tile.queries));
  const auto products =
      own_grad.load({batch, head, i, 0}, of_grads) * sequence.own(out).load({batch, head, i, 0}, of_grads);
  const auto logs = where(given == kLowest<T>, 0, given);  // Minus infinity for a query that sees no key.
  const auto mean_slopes = sum(products, 1, keepdims);
  const Scalar<bool> is_large = max(abs(logs)) > limit;
  const auto store = [&](const Tile<T, 2>& largest, const Tile<T, 2>& offsets, const Tile<T, 2>& means) {
    statistics.store(kLargest, sequence.if_counted(largest));
    statistics.store(kOffset, sequence.if_counted(offsets));
    statistics.store(kMeanSlope, sequence.if_counted(means));
  };
  const auto from_keys = [&] {
    const Int key_head = head / (q.shape(1) / k.shape(1));
    const Band band = sequence.band();
    const ArrayAs<T, 4> seen_k = sequence.other(k), seen_v = sequence.other(v);
    const Stored queries = sequence.own(q).load_stored({batch, head, i, 0}, {tile.queries, tile.features});
    const Stored grads = own_grad.load_stored({batch, head, i, 0}, of_grads);
    OnlineSoftmax<T> softmax(tile.queries, variant.softmax_scale());
    LongSum<T> weight_sum({tile.queries, 1}, true), slope_sum({tile.queries, 1}, true);
    for (const Int& j : range(band.first_tile(), band.end_tile())) {
      const Stored keys = seen_k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
      const Stored values = seen_v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
      auto scores = sequence.scores(queries, keys, head, j).values;
      const auto slopes = slopes_of(sequence, grads, values, of_scores, head, j);
      band.hide(scores, j);
      const auto step = softmax.next(scores);
      const auto accumulate = [&](LongSum<T>& total, const Tile<T, 2>& terms) {
        total.scale(step.decay);
        total.add(sum(terms, 1, keepdims));
        total.end_run();
      };
      accumulate(weight_sum, step.weights);
      accumulate(slope_sum, step.weights * slopes);
    }
    const auto weight = where(weight_sum.total() == 0, 1, weight_sum.total());
    store(softmax.largest(), log2(weight), slope_sum.total() / weight);
  };
  sequence.if_needed([&] {
    statistics.store(kHasLargest, full<T>({tile.queries, 1}, astype<T>(is_large)));
    if_(is_large, from_keys, [&] { store(filled<T>({tile.queries, 1}, 0), logs * log2e, mean_slopes); });
  });
}

template <typename T>
void queries_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                    const ArrayAs<T, 4>& v, const ArrayAs<T, 4>& all_statistics, const ArrayAs<T, 4>& grad_q,
                    const AttentionVariant<T>& variant, AttentionTile tile, bool has_runs) {
  const Tiling of_scores{tile.queries, tile.keys};
  const Sequence<T> sequence(variant, Sequence<T>::Owns::Queries, block_id(0), q.shape(2), k.shape(2),
                             of_scores);
  const Int& i = sequence.tile();
  const Int head = block_id(1), batch = block_id(2), key_head = head / (q.shape(1) / k.shape(1));
  const Band band = sequence.band();
  const ArrayAs<T, 4> seen_k = sequence.other(k), seen_v = sequence.other(v),
                      own_statistics = sequence.own(all_statistics, 3);
  const Stored queries = sequence.own(q).load_stored({batch, head, i, 0}, {tile.queries, tile.features});
  const Stored grads =
      sequence.own(grad).load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
  const QueryStatistics<T> statistics{own_statistics, batch, head, i, tile.queries};
  const auto offsets = as_column(statistics.load(kOffset)), means = as_column(statistics.load(kMeanSlope));
  const auto largest = as_column(statistics.load(kLargest));
  const Scalar<bool> has_largest = max(statistics.load(kHasLargest)) != 0;
  const Scalar<T> to_exponent = variant.softmax_scale() * log2e;
  LongSum<T> accumulator({tile.queries, tile.features}, has_runs);
  accumulator.loop(band.first_tile(), band.end_tile(), [&](const Int& j) {
    const Stored keys = seen_k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
    const Stored values = seen_v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
    auto scores = sequence.scores(queries, keys, head, j);
    const auto slopes = slopes_of(sequence, grads, values, of_scores, head, j);
    if_(has_largest || band.hides_any(j),
        [&] { scores.values = where(band.is_seen(j), scores.values - largest, kLowest<T>); });
    const auto gradients = power_of_two(scores.values * to_exponent - offsets) * (slopes - means);
    accumulator.add_mma(k.convert(scores.slopes ? gradients * *scores.slopes : gradients), keys);
  });
  const auto result = sequence.if_counted(accumulator.total() * (variant.scale * variant.form.sign));
  sequence.if_needed([&] { sequence.own(grad_q).store({batch, head, i, 0}, result); });
}

/// The scores are transposed here, with a row for each key.
template <typename T>
void keys_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                 const ArrayAs<T, 4>& v, const ArrayAs<T, 4>& all_statistics, const Optional<T, 4>& grad_k,
                 const Optional<T, 4>& grad_v, const AttentionVariant<T>& variant, AttentionTile tile,
                 bool is_grouped, bool has_runs) {
  const Tiling of_scores{tile.keys, tile.queries};
  // Tile blocks of unequal work are started from the last id, and the first keys have the most work.
  const Int block = variant.form.is_causal ? num_blocks(0) - 1 - block_id(0) : block_id(0);
  const Sequence<T> sequence(variant, Sequence<T>::Owns::Keys, block, q.shape(2), k.shape(2), of_scores);
  const Int& j = sequence.tile();
  const Int key_head = block_id(1), batch = block_id(2);
  const Band band = sequence.band();
  const Int first = band.first_tile(), group = is_grouped ? q.shape(1) / k.shape(1) : Int(1);
  const ArrayAs<T, 4> seeing_q = sequence.other(q), seeing_grad = sequence.other(grad),
                      seeing_statistics = sequence.other(all_statistics, 3);
  const Stored keys = sequence.own(k).load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
  const Stored values =
      sequence.own(v).load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
  const Scalar<T> to_exponent = variant.softmax_scale() * log2e;
  LongSum<T> for_keys({tile.keys, tile.features}, has_runs),
      for_values({tile.keys, tile.value_features}, has_runs);
  const auto add_queries = [&](const Int& iteration) {
    const Int i = first + iteration / group, head = key_head * group + iteration % group;
    const QueryStatistics<T> statistics{seeing_statistics, batch, head, i, tile.queries};
    const Scalar<bool> has_largest = statistics.has_largest();
    const Stored queries = seeing_q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
    const Stored grads = seeing_grad.load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
    auto scores = sequence.scores(keys, queries, head, i);
    const auto slopes = slopes_of(sequence, values, grads, of_scores, head, i);
    if_(has_largest || band.hides_any(i), [&] {
      scores.values = where(band.is_seen(i), scores.values - statistics.load(kLargest), kLowest<T>);
    });
    const auto offsets = statistics.load(kOffset), means = statistics.load(kMeanSlope);
    const auto weights = power_of_two(scores.values * to_exponent - offsets),
               gradients = weights * (slopes - means);
    if (grad_v) for_values.add_mma(v.convert(sequence.dropped(weights, head, i)), grads);
    if (grad_k) for_keys.add_mma(k.convert(scores.slopes ? gradients * *scores.slopes : gradients), queries);
  };
  loop_in_runs(0, (band.end_tile() - first) * group, has_runs, add_queries, [&] {
    for_keys.end_run();
    for_values.end_run();
  });
  const auto of_keys = sequence.if_counted(for_keys.total() * (variant.scale * variant.form.sign));
  const auto of_values = sequence.if_counted(sequence.with_dropout_gain(for_values.total()));
  sequence.if_needed([&] {
    if (grad_k) sequence.own(*grad_k).store({batch, key_head, j, 0}, of_keys);
    if (grad_v) sequence.own(*grad_v).store({batch, key_head, j, 0}, of_values);
  });
}

/// Up to this logsumexp, its rounding moves a weight about as much as the other roundings in this type do.
double logsumexp_limit(DType type) { return bytes_of(type) == 2 ? 512 : 16; }

/// The tile of scores: the positions that a tile block owns, by those of one iteration of its loop.
Tiling scores_for(const Hardware& hardware, const Tensor& q, const Tensor& v) {
  const int64_t row_bytes = std::max(q.extent(3), v.extent(3)) * bytes_of(q.type);
  if (hardware.is_emulated) return {64, 32};
  if (hardware.kind == Hardware::Kind::Interpreter) return {32, 32};
  if (!hardware.is_gpu()) return {128, 128};
  if (bytes_of(q.type) > 2) return row_bytes > 512 ? Tiling{16, 16} : Tiling{32, 32};
  if (hardware.kind == Hardware::Kind::Gpu) return {row_bytes > 256 ? 32 : 64, 32};
  return {128, row_bytes > 256 ? 32 : 64};
}

/// With short rows the exponentials take as long as the MMAs, and several small CTAs overlap the two better
/// than one.
int keys_of_a_tile_block(const Hardware& hardware, Tiling scores, const Tensor& q, const Tensor& v) {
  const bool has_short_rows =
      hardware.kind == Hardware::Kind::Hopper && std::max(q.extent(3), v.extent(3)) <= 64;
  return has_short_rows ? std::min(scores.rows, 64) : scores.rows;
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
             {"lengths", options.lengths, kOptional},
             {"query_lengths", options.query_lengths, kOptional},
             {"mask", options.mask, kOptional},
             {"cumulative_lengths", options.cumulative_lengths, kOptional},
             {"key_cumulative_lengths", options.key_cumulative_lengths, kOptional},
             {"seed", options.seed, kOptional},
             {"grad_q", grad_q, kOptional},
             {"grad_k", grad_k, kOptional},
             {"grad_v", grad_v, kOptional}});
  call.require(!options.page_table && !is_fp8(k.type) && options.k_scale == 1 && options.v_scale == 1,
               "there is no backward pass with a paged, scaled or FP8 cache");
  AttentionSetup setup = set_up_attention(call, q, k, v, options);
  for (const Tensor* x : {&grad, &out})
    call.require_like(*x, q.type, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.require_like(logsumexp, working_type(q.type), leading_shape(q, 1));
  call.optional_output(grad_q, q.type, shape_of(q));
  call.optional_output(grad_k, q.type, shape_of(k));
  call.optional_output(grad_v, q.type, shape_of(v));
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_q, grad_k, grad_v}); };
  keep_apart(call, setup, q, k.extent(2), {grad_q, grad_k, grad_v});
  // The gradient of a sum arrives as one broadcast number, which no fast path reads, so it is made dense.
  const Tensor grads = grad.stride(3) == 1 ? apart(grad) : call.dense_copy(grad);
  const Tensor queries = apart(q), keys = apart(k), values = apart(v);
  const Tiling scores = scores_for(call.hardware(), q, v);
  const Tensor statistics = sliced(call.scratch(logsumexp.type, {q.extent(0), q.extent(1), kStatistics,
                                                                 round_up(q.extent(2), scores.rows)}),
                                   3, 0, q.extent(2));
  const AttentionTile tile = attention_tile(scores, q, v);
  // This kernel usually just streams memory, for which an SM should hold several small CTAs.
  const Tiling prepared =
      call.hardware().kind == Hardware::Kind::Hopper && bytes_of(q.type) == 2 ? Tiling{64, 32} : scores;
  const auto has_runs = [&](int64_t terms, int features) {
    return mma_needs_runs(call.hardware(), q.type, terms / scores.columns, scores.rows * features);
  };
  with_float_for(q.type, [&]<typename T>(T) {
    const AttentionBlocks to_prepare = blocks_along(call, setup, q, k, false, prepared.rows);
    call.launch("attention_prepare", prepare_kernel<T>, {to_prepare.count, q.extent(1), q.extent(0)}, grads,
                queries, keys, values, out, logsumexp, statistics, to_prepare.setup, logsumexp_limit(q.type),
                attention_tile(prepared, q, v));
    if (grad_q) {
      const AttentionBlocks blocks = blocks_along(call, setup, q, k, false, scores.rows);
      call.launch("attention_queries", queries_kernel<T>, {blocks.count, q.extent(1), q.extent(0)}, grads,
                  queries, keys, values, statistics, grad_q, blocks.setup, tile,
                  has_runs(k.extent(2), tile.features));
    }
    const auto for_keys = [&](const Tensor& to_keys, const Tensor& to_values) {
      if ((!to_keys && !to_values) || k.extent(1) == 0) return;
      const int64_t group = q.extent(1) / k.extent(1);
      const int own_keys = keys_of_a_tile_block(call.hardware(), scores, q, v);
      const AttentionBlocks blocks = blocks_along(call, setup, k, q, true, own_keys);
      call.launch("attention_keys", keys_kernel<T>, {blocks.count, k.extent(1), k.extent(0)}, grads, queries,
                  keys, values, statistics, to_keys, to_values, blocks.setup,
                  attention_tile({scores.columns, own_keys}, q, v), group != 1,
                  has_runs(q.extent(2) * group, tile.features + tile.value_features));
    };
    if (!call.hardware().is_gpu() || std::max(q.extent(3), v.extent(3)) <= 128)
      return for_keys(grad_k, grad_v);
    // The two accumulators would not fit in registers together.
    for_keys(grad_k, {});
    for_keys({}, grad_v);
  });
}

}  // namespace anytile::ops
