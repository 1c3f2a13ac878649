#include "ops/attention.h"

#include <cmath>
#include <numbers>

namespace anytile::ops {
namespace {

constexpr int kMaxSplits = 32;

/// An `OnlineSoftmax` for weights that are rounded to 16 bits, with one instruction less for each score.
///
/// An exponent is one fused `score * factor - offset`, where the offset is `largest * factor`, rounded. Its
/// rounding error multiplies all of a row's weights alike, and so cancels. From an offset of 2^28 on, that
/// error could overflow an f16, so the factor becomes a power of two, whose products are exact. That is
/// harmless: scores so large differ by 16 or more in the exponent if at all, and only the largest has any
/// weight.
class FusedSoftmax {
 public:
  using Matrix = Tile<float, 2>;

  FusedSoftmax(int rows, const Scalar<float>& scale)
      : to_exponent_(scale * std::numbers::log2e),
        next_power_(bitcast<float>((bitcast<int>(to_exponent_) | kFractionBits) + 1)),
        huge_score_(0x1p28F / to_exponent_),
        largest_(filled({rows, 1}, kLowest<float>)),
        offset_(filled({rows, 1}, std::numeric_limits<float>::lowest())) {}

  OnlineSoftmax<float>::Step next(const Matrix& scores) {
    const Matrix before = offset_;
    largest_ = maximum(largest_, max(scores, 1, keepdims));
    offset_ = maximum(offset_, largest_ * factor());
    return {weights_of(scores), power_of_two(before - offset_)};
  }

  const Matrix& largest() const { return largest_; }
  Matrix peak() const { return weights_of(largest_); }

 private:
  static constexpr int kFractionBits = (1 << 23) - 1;

  Matrix factor() const { return where(abs(largest_) < huge_score_, to_exponent_, next_power_); }
  Matrix weights_of(const Matrix& scores) const { return power_of_two(fma(scores, factor(), -offset_)); }

  Scalar<float> to_exponent_, next_power_, huge_score_;
  Matrix largest_, offset_;
};

/// If `largest_scores` is given, the keys are split among tile blocks: the outputs have several heads for
/// each head of `q`, and each attends to a share of the keys. `weights` then gets each share's sum of
/// weights, relative to the weight of its largest score.
template <typename T, typename Softmax>
void attention_kernel(const ArrayAs<T, 4>& q, const ArrayAs<T, 4>& k, const ArrayAs<T, 4>& v,
                      const Optional<int64_t, 2>& page_table, const ArrayAs<T, 4>& out,
                      const Optional<T, 3>& logsumexp, const Optional<T, 3>& largest_scores,
                      const Optional<T, 3>& weights, const AttentionVariant<T>& variant,
                      const Scalar<T>& value_scale, AttentionTile tile, int page_size, bool has_runs) {
  const bool is_split = largest_scores.has_value();
  const Int batch = block_id(2), splits = is_split ? out.shape(1) / q.shape(1) : Int(1);
  const Int head = block_id(1) / splits, key_head = head / (q.shape(1) / k.shape(1));
  const Sequence<T> sequence(variant, Sequence<T>::Owns::Queries, block_id(0), q.shape(2),
                             page_table ? page_table->shape(1) * page_size : k.shape(2),
                             {tile.queries, tile.keys});
  const Int& i = sequence.tile();
  const Band band = sequence.band();
  Int first = band.first_tile(), end = band.end_tile();
  if (is_split) {
    const Int each = ceil_div(maximum(end - first, 0), splits);
    first += block_id(1) % splits * each;
    end = minimum(end, first + each);
  }
  const std::optional<Pages> pages =
      page_table ? std::optional<Pages>({*page_table, batch, page_size}) : std::nullopt;
  const std::array sources{pages ? k : sequence.other(k), pages ? v : sequence.other(v)};
  const auto read = [&](const ArrayAs<T, 4>& source, const Int& j, int features) {
    if (!pages) return source.load_stored({batch, key_head, j, 0}, {tile.keys, features}).converted(q.type());
    const Tile<int, 2> positions = as_column(j * tile.keys + arange(tile.keys));
    return source
        .gather_stored(pages->elements(positions, key_head, features), positions < sequence.other_count())
        .converted(q.type());
  };

  const Stored queries = sequence.own(q).load_stored({batch, head, i, 0}, {tile.queries, tile.features});
  const Scalar<T> scale = variant.softmax_scale();
  Softmax softmax(tile.queries, scale);
  LongSum<T> weight_sum({tile.queries, 1}, has_runs),
      value_sum({tile.queries, tile.value_features}, has_runs);
  const auto add_keys = [&](const Int& j) {
    auto scores = sequence.scores(queries, read(sources[0], j, tile.features), head, j).values;
    band.hide(scores, j);
    const auto step = softmax.next(scores);
    weight_sum.scale(step.decay);
    weight_sum.add(sum(step.weights, 1, keepdims));
    const Stored values = read(sources[1], j, tile.value_features);
    const Stored rounded = q.convert(sequence.dropped(step.weights, head, j));
    value_sum.scale(step.decay);
    value_sum.add_mma(rounded, values);
  };
  loop_in_runs(first, end, has_runs, add_keys, [&] {
    weight_sum.end_run();
    value_sum.end_run();
  });
  Scalar<bool> fits = sequence.fits();
  if (pages) {
    fits = fits &&
           pages->are_inside(first * tile.keys, minimum(end * tile.keys, sequence.other_count()), k.shape(0));
    variant.check.require(fits);
  }

  // The MMA saw the largest weight rounded to the type of `q`. Dividing by that rounded weight gives a key
  // that outweighs all others its exact value.
  const auto peak = softmax.peak(), total = sequence.if_counted(weight_sum.total());
  const auto weight = where(total == 0, 0, total / peak);
  const auto inverse = where(total == 0, 0, peak / (total * q.convert(peak).template as<T>()));
  const auto largest = sequence.if_counted(softmax.largest(), std::numeric_limits<T>::lowest());
  const auto store_column = [&](const ArrayAs<T, 3>& to, const Tile<T, 2>& column) {
    sequence.own(to).store({batch, block_id(1), i}, reshape(column, {tile.queries}));
  };
  const auto result = sequence.if_counted(value_sum.total()) *
                      where(fits, sequence.with_dropout_gain(inverse) * value_scale, NAN);
  sequence.if_needed([&] {
    sequence.own(out).store({batch, block_id(1), i, 0}, result);
    if (logsumexp) store_column(*logsumexp, largest * scale + log(weight));
    if (largest_scores) store_column(*largest_scores, largest);
    if (weights) store_column(*weights, weight);
  });
}

/// Combines the results of split keys. `parts` is [batch, head, query, split, feature], and a tile covers its
/// last two axes.
template <typename T>
void join_kernel(const ArrayAs<T, 5>& parts, const ArrayAs<T, 4>& largest_scores,
                 const ArrayAs<T, 4>& part_weights, const ArrayAs<T, 4>& out, const Optional<T, 3>& logsumexp,
                 const Scalar<T>& scale, Tiling tile) {
  const Int query = block_id(0), head = block_id(1), batch = block_id(2);
  const auto scores = where(arange(tile.rows) < parts.shape(3),
                            largest_scores.load_vector({batch, head, query, 0}, tile.rows), kLowest<T>);
  const auto largest = maximum(max(scores), std::numeric_limits<T>::lowest());
  const auto weights =
      part_weights.load_vector({batch, head, query, 0}, tile.rows) * exp((scores - largest) * scale);
  const auto weight = sum(weights);
  const auto total = sum(parts.load({batch, head, query, 0, 0}, tile) * as_column(weights), 0);
  out.store({batch, head, query, 0}, total * where(weight == 0, 0, 1 / weight));
  if (logsumexp) logsumexp->store({batch, head, query}, largest * scale + log(weight));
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
  // Converting FP8 takes longer than loading it, and is quickest on the way to a wgmma that has a row for
  // each key.
  if (is_fp8(v.type) && hardware.kind == Hardware::Kind::Hopper && has_tensor_cores && queries <= 16 &&
      features <= 128)
    scores = {covering(queries, 8, 16), 128};
  return attention_tile(scores, q, v);
}

int64_t splits_for(const Call& call, int64_t blocks, int64_t key_tiles) {
  constexpr int64_t kLeastTiles = 2;
  if (key_tiles < 2 * kLeastTiles) return 1;
  // With TMA's deep pipelines, fewer blocks keep a multiprocessor's loads in flight.
  const Hardware hardware = call.hardware();
  const int64_t blocks_on_each = hardware.kind == Hardware::Kind::Hopper ? 2 : hardware.is_gpu() ? 4 : 1;
  const int64_t wanted = blocks_on_each * call.processors() / blocks;
  return std::clamp<int64_t>(std::min(wanted, key_tiles / kLeastTiles), 1, kMaxSplits);
}

void attend(Call& call, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
            const Tensor& logsumexp, const AttentionSetup& setup) {
  const Attention& options = setup.options;
  const AttentionTile tile = tile_for(
      call.hardware(), q, v, (options.lengths && q.extent(2) <= 64) || options.page_table || options.mask);
  const int64_t batches = q.extent(0), heads = q.extent(1), queries = q.extent(2),
                keys = key_capacity(k, options);
  const AttentionBlocks blocks = blocks_along(call, setup, q, k, false, tile.queries);
  const int64_t key_tiles =
      ceil_div(options.window > 0 ? std::min(keys, 2 * options.window + tile.queries) : keys, tile.keys);
  const int64_t splits = queries > 64 || options.cumulative_lengths
                             ? 1
                             : splits_for(call, batches * heads * blocks.count, key_tiles);
  // This loop does more than accumulate an MMA, so the `cpu` backend does not cut it into runs by itself.
  const bool has_runs =
      call.hardware().kind == Hardware::Kind::Cpu
          ? needs_runs(q.type, key_tiles / splits)
          : mma_needs_runs(call.hardware(), q.type, key_tiles / splits, tile.queries * tile.value_features);
  Tensor parts = out, largest_scores, weights;
  if (splits > 1) {
    const Tensor all =
        call.scratch(working_type(q.type), {batches, heads * splits, queries, round_up(v.extent(3) + 2, 4)});
    parts = sliced(all, 3, 0, v.extent(3));
    largest_scores = at_index(all, 3, v.extent(3));
    weights = at_index(all, 3, v.extent(3) + 1);
  }
  const auto launch = [&](auto* kernel) {
    // With TMA multicast, the CTAs of a cluster would lose more by waiting for each other than they save.
    call.launch({.cluster = 1}, "attention", kernel, {blocks.count, heads * splits, batches}, q, k, v,
                options.page_table, parts, splits > 1 ? Tensor() : logsumexp, largest_scores, weights,
                blocks.setup, options.v_scale, tile, options.page_table ? static_cast<int>(k.extent(2)) : 0,
                has_runs);
  };
  with_float_for(q.type, [&]<typename T>(T) {
    // A mask may add the lowest float, whose exponent `FusedSoftmax` could not hold.
    if (bytes_of(q.type) == 2 && !setup.adds_mask())
      launch(attention_kernel<float, FusedSoftmax>);
    else
      launch(attention_kernel<T, OnlineSoftmax<T>>);
    if (splits == 1) return;
    const auto by_split = [&](const Tensor& x) { return swapped(divided(x, 1, heads), 2, 3); };
    call.launch("attention_join", join_kernel<T>, {queries, heads, batches}, by_split(parts),
                by_split(largest_scores), by_split(weights), out, logsumexp,
                setup.scales_early() ? 1 : setup.magnitude, Tiling{kMaxSplits, tile.value_features});
  });
}

}  // namespace

void attention(const On& stream, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
               const Attention& options, const Tensor& logsumexp) {
  Call call("attention", stream,
            {{"q", q},
             {"k", k},
             {"v", v},
             {"lengths", options.lengths, kOptional},
             {"query_lengths", options.query_lengths, kOptional},
             {"mask", options.mask, kOptional},
             {"cumulative_lengths", options.cumulative_lengths, kOptional},
             {"key_cumulative_lengths", options.key_cumulative_lengths, kOptional},
             {"seed", options.seed, kOptional},
             {"page_table", options.page_table, kOptional},
             {"out", out, kOptional},
             {"logsumexp", logsumexp, kOptional}});
  AttentionSetup setup = set_up_attention(call, q, k, v, options);
  const Tensor result = call.output(out, q.type, {q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
  call.optional_output(logsumexp, working_type(q.type), leading_shape(q, 1));
  if (size_of(result) == 0) return;
  const auto apart = [&](const Tensor& input) { return call.apart(input, {result, logsumexp}); };
  keep_apart(call, setup, q, key_capacity(k, options), {result, logsumexp});
  // With one query each, the heads of a group can be the rows of one tile, and read their shared keys once.
  setup.is_single =
      q.extent(2) == 1 && !options.query_lengths && !options.cumulative_lengths && options.dropout == 0;
  const auto grouped = [&](const Tensor& x) {
    return setup.is_single ? divided(at_index(x, 2), 1, k.extent(1)) : x;
  };
  setup.options.mask = grouped(setup.options.mask);
  attend(call, grouped(apart(q)), apart(k), apart(v), grouped(result), grouped(logsumexp), setup);
}

}  // namespace anytile::ops
