// Top-k and top-p sampling with no sort. Each keeps the weights from some threshold up, which bisection
// finds.
#include <cmath>

#include "ops/hash.h"
#include "ops/rows.h"

namespace anytile::ops {
namespace {

using Weights = Tile<float, 2>;

/// The largest threshold at which the `worth` of the weights that reach it adds up to `wanted`. The weights
/// lie from 0 to 1, where floats are ordered as their 30 bits are.
Weights threshold_for(const Rows<float>& rows, const Rows<float>::Pieces& weights, const Weights& wanted,
                      const std::function<Weights(const Weights&)>& worth) {
  constexpr int kBits = 30;
  auto bits = zeros<int>({wanted.shape(0), 1});
  for (const Int& step : range(kBits)) {
    const auto higher = bits | (1 << (kBits - 1 - step));
    const Weights reached = rows.sum([&](const Int& piece) {
      const Weights own = weights(piece);
      return where(own >= bitcast<float>(higher), worth(own), 0);
    });
    bits = where(reached >= wanted, higher, bits);
  }
  return bitcast<float>(bits);
}

void sample_kernel(const ArrayAs<float, 3>& x, const ArrayAs<int64_t, 1>& seed,
                   const ArrayAs<int64_t, 2>& out, const Scalar<float>& sharpness, const Scalar<float>& top_k,
                   const Scalar<float>& top_p, bool has_k, bool has_p, bool is_greedy, RowTiling tiling,
                   const RangeCheck& check) {
  const Rows<float> rows(x, tiling);
  const auto logits = rows.read(x, Padding::NegativeInfinity);
  const Weights largest = rows.max(logits, {.propagate_nan = true});
  const auto row = as_column(block_id(0) * tiling.tile.rows + arange(tiling.tile.rows));
  check.require(abs(largest) < INFINITY || row >= x.shape(1));
  const Weights zero = largest * 0;
  // Unlike a weight, it tells logits apart at any temperature.
  const auto nearness = [&](const Int& piece) { return 1 / (1 + (largest - logits(piece))); };
  const Weights nearest = has_k ? threshold_for(rows, rows.keep(nearness), zero + top_k,
                                                [](const Weights&) {
                                                  return ones<float>({1, 1});
                                                })
                                : zero;
  const auto weights = rows.keep([&](const Int& piece) {
    const Weights all = exp((logits(piece) - largest) * sharpness);
    return has_k ? where(nearness(piece) >= nearest, all, 0) : all;
  });
  const Weights least =
      has_p ? threshold_for(rows, weights, rows.sum(weights) * top_p, std::identity()) : zero;

  // Each weight is the rate of a random waiting time, and the first to end wins.
  const RandomMatrix random(seed);
  const auto speeds = is_greedy ? logits : rows.keep([&](const Int& piece) {
    const Weights fraction = (astype<float>(random.words(row, rows.columns(piece)) >> 9) + 0.5) * 0x1p-23,
                  own = weights(piece);
    return where(own >= least, own, 0) / -log(fraction);
  });
  const Weights fastest = rows.max(speeds);
  auto winner = full<int>({tiling.tile.rows, 1}, x.shape(2) - 1);
  rows.each([&](const Int& piece) {
    winner = minimum(winner, min(where(speeds(piece) == fastest, rows.columns(piece), winner), 1, keepdims));
  });
  out.store({0, block_id(0)}, reshape(winner, {tiling.tile.rows}));
}

}  // namespace

void sample(const On& stream, const Tensor& logits, const Tensor& seed, const Tensor& out,
            const Sampling& options) {
  Call call("sample", stream, {{"logits", logits}, {"seed", seed}, {"out", out, kOptional}});
  call.require_floats(logits);
  call.require(logits.rank > 0 && logits.extent(-1) > 0, "logits must have a last axis of classes");
  call.require(options.temperature >= 0 && std::isfinite(static_cast<float>(options.temperature)),
               "the temperature must be finite, and not negative");
  call.require(options.top_k >= 0, "top_k must be positive");
  call.require(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0, and at most 1");
  const Tensor seeds = checked_seed(call, seed),
               result = call.output(out, DType::Int64, leading_shape(logits, 1));
  const bool is_greedy = !std::isfinite(static_cast<float>(1 / options.temperature));
  if (size_of(result) == 0) return;
  const auto flat = [&](const Tensor& x) { return with_axis(call.flattened(x, 0, result.rank), 0); };
  const Tensor x = flat(call.apart(logits, {result})),
               target = merged(result, 0, result.rank) ? result : call.scratch(result.type, shape_of(result));
  const RowTiling tiling = tiling_of_rows(call, x, 2);
  call.launch("sample", sample_kernel, grid_of_rows(x, tiling), x, call.apart(seeds, {result}), flat(target),
              is_greedy ? 1 : 1 / options.temperature, static_cast<double>(options.top_k),
              std::max(options.top_p, 1e-30), options.top_k > 0 && options.top_k < x.extent(2),
              options.top_p < 1, is_greedy, tiling,
              call.range_check("sample: a row of logits has NaN or an infinity as its largest"));
  if (target.data != result.data) copy_elements(call, target, result);
}

}  // namespace anytile::ops
