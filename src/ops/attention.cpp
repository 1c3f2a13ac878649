#include "ops/attention.h"

#include <cmath>
#include <numbers>

#include "ops/rows.h"

namespace anytile::ops {
namespace {

constexpr int kMaxSplits = 32;

/// `scale` gives scores in powers of two. With `is_split`, the outputs have several heads for each of `q`,
/// and each attends to a share of the keys.
template <typename T>
void attention_kernel(const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& all_k, const ArrayAs<T, 4>& all_v,
                      const Optional<int64_t, 1>& lengths, const ArrayAs<T, 4>& out,
                      const Optional<T, 3>& logsumexp, const Scalar<T>& scale, AttentionTile tile,
                      bool causal, bool is_split, bool asserts) {
  const Int i = block_id(0), batch = block_id(2), splits = is_split ? out.shape(1) / q.shape(1) : Int(1);
  const Int head = block_id(1) / splits, key_head = head / (q.shape(1) / all_k.shape(1));
  Int length = all_k.shape(2);
  Scalar<bool> fits = true;
  if (lengths) {
    const Scalar<int64_t> given = item(lengths->load_vector({batch}, 1));
    fits = given >= 0 && given <= length;
    if (asserts) assert_(fits, "attention: a length is negative, or more than the cache holds");
    length = where(fits, astype<int>(given), 0);
  }
  // What a cache holds past its length may be NaN, which even a weight of zero would pass on.
  const ArrayAs<T, 4> k = lengths ? all_k.first(2, length) : all_k,
                      v = lengths ? all_v.first(2, length) : all_v;
  const Sight sight(i, q.shape(2), length, causal, tile);
  Int first = 0, end = sight.key_tiles();
  if (is_split) {
    const Int each = ceil_div(end, splits);
    first = block_id(1) % splits * each;
    end = minimum(end, first + each);
  }

  const Stored queries = q.load_stored({batch, head, i, 0}, {tile.queries, tile.features});
  // It is finite, so that a query that sees no key has weights of zero.
  auto largest = filled({tile.queries, 1}, std::numeric_limits<T>::lowest());
  auto weight = filled<T>({tile.queries, 1}, 0), total = filled<T>({tile.queries, tile.value_features}, 0);
  for (const Int& j : range(first, end)) {
    const Stored keys = k.load_stored({batch, key_head, j, 0}, {tile.keys, tile.features});
    auto scores = mma(queries, keys.transposed(), zeros<T>({tile.queries, tile.keys}));
    sight.hide(scores, j, kLowest<T>);
    const auto new_largest = maximum(largest, max(scores, 1, keepdims) * scale);
    const auto weights = power_of_two(scores * scale - new_largest),
               decay = power_of_two(largest - new_largest);
    weight = weight * decay + sum(weights, 1, keepdims);
    const Stored values = v.load_stored({batch, key_head, j, 0}, {tile.keys, tile.value_features});
    total = mma(v.convert(weights), values, total * decay);
    largest = new_largest;
  }
  out.store({batch, block_id(1), i, 0}, total * where(fits, where(weight == 0, 0, 1 / weight), NAN));
  if (logsumexp)
    logsumexp->store({batch, block_id(1), i},
                     reshape((largest + log2(weight)) * std::numbers::ln2, {tile.queries}));
}

/// `parts` is [batch, head, query, split, feature], and a tile covers its last two axes.
template <typename T>
void join_kernel(const ArrayAs<T, 5>& parts, const ArrayAs<T, 4>& part_sums, const ArrayAs<T, 4>& out,
                 const Optional<T, 3>& logsumexp, Tiling tile) {
  const Int query = block_id(0), head = block_id(1), batch = block_id(2);
  const auto logs = where(arange(tile.rows) < parts.shape(3),
                          part_sums.load_vector({batch, head, query, 0}, tile.rows), kLowest<T>);
  const auto largest = maximum(max(logs), std::numeric_limits<T>::lowest());
  const auto weights = exp(logs - largest);
  const auto weight = sum(weights);
  const auto total = sum(parts.load({batch, head, query, 0, 0}, tile) * as_column(weights), 0);
  out.store({batch, head, query, 0}, total * where(weight == 0, 0, 1 / weight));
  if (logsumexp) logsumexp->store({batch, head, query}, largest + log(weight));
}

AttentionTile tile_for(const Hardware& hardware, const Tensor& q, const Tensor& v, bool is_cached) {
  const int64_t queries = q.extent(2), features = std::max(q.extent(3), v.extent(3)),
                bytes = bytes_of(q.type);
  const bool has_tensor_cores = hardware.is_gpu() && bytes == 2;
  Tiling scores{128, 128};
  if (hardware.is_emulated)
    scores = {64, 32};
  else if (hardware.kind == Hardware::Kind::Interpreter)
    scores = {32, 32};
  else if (hardware.is_gpu() && !has_tensor_cores)
    scores = {features * bytes > 512   ? 16
              : features * bytes > 256 ? 32
                                       : 64,
              features * bytes > 512 ? 16 : 32};
  else if (hardware.kind == Hardware::Kind::Gpu || (hardware.is_gpu() && is_cached))
    scores = {64, features > 128 || queries <= 16 ? 32 : 64};
  else if (hardware.is_gpu() && features <= 64 && queries >= 2048)
    scores = {256, 64};
  else if (hardware.is_gpu())
    scores = {queries > 64 ? 128 : 64, features > 128 ? 64 : 128};
  if (queries <= 16) {
    scores.rows = has_tensor_cores || queries > 1 ? 16 : 1;
    scores.columns = std::min(scores.columns, 64);
  }
  return attention_tile(scores, q, v);
}

int64_t splits_for(const Call& call, int64_t blocks, int64_t key_tiles) {
  constexpr int64_t kLeastTiles = 2;
  if (key_tiles < 2 * kLeastTiles) return 1;
  const int64_t wanted = (call.hardware().is_gpu() ? 4 : 1) * call.processors() / blocks;
  return std::clamp<int64_t>(std::min(wanted, key_tiles / kLeastTiles), 1, kMaxSplits);
}

void attend(Call& call, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& lengths,
            const Tensor& out, const Tensor& logsumexp, double scale, bool causal) {
  const AttentionTile tile = tile_for(call.hardware(), q, v, bool(lengths));
  const int64_t batches = q.extent(0), heads = q.extent(1), queries = q.extent(2);
  const int64_t query_tiles = ceil_div(queries, tile.queries);
  const int64_t splits =
      queries > 64 ? 1 : splits_for(call, batches * heads * query_tiles, ceil_div(k.extent(2), tile.keys));
  Tensor parts = out, part_sums = logsumexp;
  if (splits > 1) {
    const Tensor both =
        call.scratch(working_type(q.type), {batches, heads * splits, queries, round_up(v.extent(3) + 1, 4)});
    parts = sliced(both, 3, 0, v.extent(3));
    part_sums = at_index(both, 3, v.extent(3));
  }
  with_float_for(q.type, [&]<typename T>(T) {
    // Pairs of blocks would wait for each other longer than their shared loads save.
    call.launch({.cluster = 1}, "attention", attention_kernel<T>, {query_tiles, heads * splits, batches}, q,
                k, v, lengths, parts, part_sums, scale * std::numbers::log2e, tile, causal, splits > 1,
                lengths && call.waits());
    if (splits == 1) return;
    const auto by_split = [&](const Tensor& x) { return swapped(divided(x, 1, heads), 2, 3); };
    call.launch("attention_join", join_kernel<T>, {queries, heads, batches}, by_split(parts),
                by_split(part_sums), out, logsumexp, Tiling{kMaxSplits, tile.value_features});
  });
}

}  // namespace

double check_attention(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                       const Attention& options) {
  call.require(q.rank == 4 && k.rank == 4 && v.rank == 4,
               "q, k and v must be [batch, head, position, feature]");
  call.require_floats(q);
  call.require(k.type == q.type && v.type == q.type, "q, k and v must be of one type");
  call.require_shape(k, {q.extent(0), k.extent(1), k.extent(2), q.extent(3)});
  call.require_shape(v, {k.extent(0), k.extent(1), k.extent(2), v.extent(3)});
  call.require(q.extent(1) == k.extent(1) || (k.extent(1) > 0 && q.extent(1) % k.extent(1) == 0),
               "the heads of q must be a multiple of those of k");
  static_assert(kMaxFeatures == 256);
  call.require(std::min(q.extent(3), v.extent(3)) > 0 && std::max(q.extent(3), v.extent(3)) <= kMaxFeatures,
               "a head must have 1 to 256 features");
  call.require_integers(options.lengths);
  call.require_shape(options.lengths, {q.extent(0)});
  const double scale = options.scale.value_or(1 / std::sqrt(q.extent(3)));
  call.require(scale > 0 && std::isfinite(scale), "the scale must be positive");
  return scale;
}

void attention(const On& stream, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
               const Attention& options, const Tensor& logsumexp) {
  Call call("attention", stream,
            {{"q", q},
             {"k", k},
             {"v", v},
             {"lengths", options.lengths, kOptional},
             {"out", out, kOptional},
             {"logsumexp", logsumexp, kOptional}});
  const double scale = check_attention(call, q, k, v, options);
  const Tensor result = call.output(out, q.type, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.optional_output(logsumexp, working_type(q.type), leading_shape(q, 1));
  if (size_of(result) == 0) return;
  const auto apart = [&](const Tensor& input) { return call.apart(input, {result, logsumexp}); };
  // A single query sees every key, so the heads of a group can be the rows of one tile and read those once.
  const bool is_single = q.extent(2) == 1;
  const auto grouped = [&](const Tensor& x) {
    return is_single ? divided(at_index(x, 2), 1, k.extent(1)) : x;
  };
  attend(call, grouped(apart(q)), apart(k), apart(v), apart(options.lengths), grouped(result),
         grouped(logsumexp), scale, options.causal && !is_single);
}

}  // namespace anytile::ops
