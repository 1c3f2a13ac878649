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

/// The statistics of one tile of queries. The array is padded to whole tiles.
template <typename T>
struct QueryStatistics {
  const Array<T, 4>& all;
  Int batch, head, tile;
  int queries;

  Tile<T, 1> load(Statistic which) const {
    return reshape(anytile::load(all, {batch, head, int{which}, tile}, {1, 1, 1, queries}), {queries});
  }
  /// This tile of queries must lie within one tile of `prepare_kernel`.
  Scalar<bool> has_largest() const {
    return gather(all, std::tuple{batch, head, int{kHasLargest}, tile * queries}, {.check_bounds = false}) !=
           0;
  }
  void store(Statistic which, const Tile<T, 2>& column) const {
    anytile::store(all, {batch, head, int{which}, tile}, reshape(column, {1, 1, 1, queries}));
  }
};

/// The statistics usually follow from the results of the forward pass. But a rounded logsumexp has too few
/// fraction bits for the weights once it is large, and the softmax is then so sharp that `slope - mean slope`
/// is mostly the rounding error of `out`. A tile of queries with a logsumexp over `limit` recomputes them
/// from the keys.
template <typename T>
void prepare_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                    const ArrayAs<T, 4>& v, const ArrayAs<T, 4>& out, const ArrayAs<T, 3>& logsumexp,
                    const Array<T, 4>& all_statistics, const Scalar<T>& scale, const Scalar<T>& limit,
                    int sign, AttentionTile tile, bool causal) {
  const Int i = block_id(0), head = block_id(1), batch = block_id(2);
  const QueryStatistics<T> statistics{all_statistics, batch, head, i, tile.queries};
  const Tiling of_grads{tile.queries, tile.value_features}, of_scores{tile.queries, tile.keys};
  const auto given = as_column(logsumexp.load_vector({batch, head, i}, tile.queries));
  const auto products = grad.load({batch, head, i, 0}, of_grads) * out.load({batch, head, i, 0}, of_grads);
  const auto logs = where(given == kLowest<T>, 0, given);  // Minus infinity for a query that sees no key.
  const auto mean_slopes = sum(products, 1, keepdims);
  const Scalar<bool> is_large = max(abs(logs)) > limit;
  statistics.store(kHasLargest, full<T>({tile.queries, 1}, astype<T>(is_large)));
  const auto from_forward_pass = [&] {
    statistics.store(kLargest, filled<T>({tile.queries, 1}, 0));
    statistics.store(kOffset, logs * log2e);
    statistics.store(kMeanSlope, mean_slopes);
  };
  const auto from_keys = [&] {
    const Int key_head = head / (q.shape(1) / k.shape(1));
    const Sight sight(i, q.shape(2), k.shape(2), causal, tile);
    const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
    const Stored grads = grad.load_stored({batch, head, i, 0}, of_grads);
    OnlineSoftmax<T> softmax(tile.queries, scale);
    LongSum<T> weight_sum({tile.queries, 1}, true), slope_sum({tile.queries, 1}, true);
    for (const Int& j : range(sight.key_tiles())) {
      const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
      const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
      auto scores = scores_of<T>(queries, keys, of_scores, sign);
      const auto slopes = mma(grads, values.transposed(), filled<T>(of_scores, 0));
      sight.hide(scores, j, kLowest<T>);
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
    statistics.store(kLargest, softmax.largest());
    statistics.store(kOffset, log2(weight));
    statistics.store(kMeanSlope, slope_sum.total() / weight);
  };
  if_(is_large, from_keys, from_forward_pass);
}

template <typename T>
void queries_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                    const ArrayAs<T, 4>& v, const Array<T, 4>& all_statistics, const ArrayAs<T, 4>& grad_q,
                    const Scalar<T>& scale, int sign, AttentionTile tile, bool causal, bool has_runs) {
  const Int i = block_id(0), head = block_id(1), batch = block_id(2),
            key_head = head / (q.shape(1) / k.shape(1));
  const Sight sight(i, q.shape(2), k.shape(2), causal, tile);
  const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
  const Stored grads = grad.load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
  const QueryStatistics<T> statistics{all_statistics, batch, head, i, tile.queries};
  const auto offsets = as_column(statistics.load(kOffset)), means = as_column(statistics.load(kMeanSlope));
  const auto largest = as_column(statistics.load(kLargest));
  const Scalar<bool> has_largest = max(statistics.load(kHasLargest)) != 0;
  const Scalar<T> to_exponent = scale * log2e;
  LongSum<T> accumulator({tile.queries, tile.features}, has_runs);
  accumulator.loop(0, sight.key_tiles(), [&](const Int& j) {
    const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
    const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
    auto scores = scores_of<T>(queries, keys, {tile.queries, tile.keys}, sign);
    const auto slopes = mma(grads, values.transposed(), zeros<T>({tile.queries, tile.keys}));
    if_(has_largest || sight.hides_any(j),
        [&] { scores = where(sight.is_seen(j), scores - largest, kLowest<T>); });
    accumulator.add_mma(k.convert(power_of_two(scores * to_exponent - offsets) * (slopes - means)), keys);
  });
  grad_q.store({batch, head, i, 0}, accumulator.total() * (scale * sign));
}

/// The scores are transposed here, with a row for each key. Queries past the end are zeros, and add nothing.
template <typename T>
void keys_kernel(const ArrayAs<T, 4>& grad, const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k,
                 const ArrayAs<T, 4>& v, const Array<T, 4>& all_statistics, const Optional<T, 4>& grad_k,
                 const Optional<T, 4>& grad_v, const Scalar<T>& scale, int sign, AttentionTile tile,
                 bool causal, bool is_grouped, bool has_runs) {
  // Tile blocks of unequal work are started from the last id, and the first keys have the most work.
  const Int j = causal ? num_blocks(0) - 1 - block_id(0) : block_id(0), key_head = block_id(1),
            batch = block_id(2);
  const Int diagonal = j * tile.keys - (k.shape(2) - q.shape(2));  // The first query that sees the first key.
  const Int first = causal ? maximum(diagonal, 0) / tile.queries : Int(0);
  const Int count = ceil_div(q.shape(2), tile.queries) - first,
            group = is_grouped ? q.shape(1) / k.shape(1) : Int(1);
  const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
  const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
  const Scalar<T> to_exponent = scale * log2e;
  LongSum<T> for_keys({tile.keys, tile.features}, has_runs),
      for_values({tile.keys, tile.value_features}, has_runs);
  const auto add_queries = [&](const Int& iteration) {
    const Int i = first + iteration / group, head = key_head * group + iteration % group;
    const QueryStatistics<T> statistics{all_statistics, batch, head, i, tile.queries};
    const Scalar<bool> has_largest = statistics.has_largest();
    const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
    const Stored grads = grad.load_stored({batch, head, i, 0}, {tile.queries, tile.value_features});
    auto scores = scores_of<T>(keys, queries, {tile.keys, tile.queries}, sign);
    const auto slopes = mma(values, grads.transposed(), zeros<T>({tile.keys, tile.queries}));
    if_(causal ? has_largest || i * tile.queries < diagonal + tile.keys - 1 : has_largest, [&] {
      scores -= statistics.load(kLargest);
      const auto first_to_see = diagonal - i * tile.queries + as_column(arange(tile.keys));
      if (causal) scores = where(arange(tile.queries) >= first_to_see, scores, kLowest<T>);
    });
    const auto offsets = statistics.load(kOffset), means = statistics.load(kMeanSlope);
    const auto weights = power_of_two(scores * to_exponent - offsets);
    if (grad_v) for_values.add_mma(v.convert(weights), grads);
    if (grad_k) for_keys.add_mma(k.convert(weights * (slopes - means)), queries);
  };
  loop_in_runs(0, count * group, has_runs, add_queries, [&] {
    for_keys.end_run();
    for_values.end_run();
  });
  if (grad_k) grad_k->store({batch, key_head, j, 0}, for_keys.total() * (scale * sign));
  if (grad_v) grad_v->store({batch, key_head, j, 0}, for_values.total());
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
             {"grad_q", grad_q, kOptional},
             {"grad_k", grad_k, kOptional},
             {"grad_v", grad_v, kOptional}});
  call.require(!options.lengths, "there is no backward pass with lengths; slice k and v");
  const ScoreScale scale = check_attention(call, q, k, v, options);
  for (const Tensor* x : {&grad, &out})
    call.require_like(*x, q.type, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.require_like(logsumexp, working_type(q.type), leading_shape(q, 1));
  call.optional_output(grad_q, q.type, shape_of(q));
  call.optional_output(grad_k, q.type, shape_of(k));
  call.optional_output(grad_v, q.type, shape_of(v));
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_q, grad_k, grad_v}); };
  // The gradient of a sum arrives as one broadcast number, which no fast path reads, so it is made dense.
  const Tensor grads = grad.stride(3) == 1 ? apart(grad) : call.dense_copy(grad);
  const Tensor queries = apart(q), keys = apart(k), values = apart(v);
  const Tiling scores = scores_for(call.hardware(), q, v);
  const Tensor statistics = call.scratch(
      logsumexp.type, {q.extent(0), q.extent(1), kStatistics, round_up(q.extent(2), scores.rows)});
  const AttentionTile tile = attention_tile(scores, q, v);
  // This kernel usually just streams memory, for which an SM should hold several small CTAs.
  const Tiling prepared =
      call.hardware().kind == Hardware::Kind::Hopper && bytes_of(q.type) == 2 ? Tiling{64, 32} : scores;
  const Grid query_grid{ceil_div(q.extent(2), scores.rows), q.extent(1), q.extent(0)};
  const auto has_runs = [&](int64_t terms, int features) {
    return mma_needs_runs(call.hardware(), q.type, terms / scores.columns, scores.rows * features);
  };
  with_float_for(q.type, [&]<typename T>(T) {
    call.launch("attention_prepare", prepare_kernel<T>,
                {statistics.extent(3) / prepared.rows, q.extent(1), q.extent(0)}, grads, queries, keys,
                values, out, logsumexp, statistics, scale.magnitude, logsumexp_limit(q.type), scale.sign,
                attention_tile(prepared, q, v), options.causal);
    if (grad_q)
      call.launch("attention_queries", queries_kernel<T>, query_grid, grads, queries, keys, values,
                  statistics, grad_q, scale.magnitude, scale.sign, tile, options.causal,
                  has_runs(k.extent(2), tile.features));
    const auto for_keys = [&](const Tensor& to_keys, const Tensor& to_values) {
      if ((!to_keys && !to_values) || k.extent(1) == 0) return;
      const int64_t group = q.extent(1) / k.extent(1);
      const int own_keys = keys_of_a_tile_block(call.hardware(), scores, q, v);
      call.launch("attention_keys", keys_kernel<T>,
                  {ceil_div(k.extent(2), own_keys), k.extent(1), k.extent(0)}, grads, queries, keys, values,
                  statistics, to_keys, to_values, scale.magnitude, scale.sign,
                  attention_tile({scores.columns, own_keys}, q, v), options.causal, group != 1,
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
