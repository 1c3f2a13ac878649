// What the forward and backward passes of attention share. The arrays are [batch, head, position, feature].
#pragma once

#include <numbers>

#include "ops/rows.h"

namespace anytile::ops {

constexpr int kMaxFeatures = 256;

struct AttentionTile {
  int queries, keys;
  int features, value_features;
};

/// The scale as a sign and a magnitude. The kernels find the largest score before they scale it, so they
/// apply the sign first.
struct ScoreScale {
  int sign;
  double magnitude;  ///< Positive, even with a sign of 0.
};

ScoreScale check_attention(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                           const Attention& options);

/// The tile for these scores, with enough features to cover those of `q` and `v`.
inline AttentionTile attention_tile(Tiling scores, const Tensor& q, const Tensor& v) {
  return {scores.rows, scores.columns, covering(q.extent(3), 16, kMaxFeatures),
          covering(v.extent(3), 16, kMaxFeatures)};
}

/// Which keys a tile of queries sees.
class Sight {
 public:
  Sight(const Int& query_tile, const Int& queries, const Int& keys, bool causal, AttentionTile tile)
      : tile_(tile), causal_(causal), keys_(keys), diagonal_(query_tile * tile.queries + (keys - queries)) {}

  Int key_tiles() const {
    return ceil_div(causal_ ? maximum(minimum(diagonal_ + tile_.queries, keys_), 0) : keys_, tile_.keys);
  }

  Scalar<bool> hides_any(const Int& key_tile) const {
    return (key_tile + 1) * tile_.keys > (causal_ ? minimum(diagonal_ + 1, keys_) : keys_);
  }

  Tile<bool, 2> is_seen(const Int& key_tile) const {
    const auto last = causal_ ? minimum(diagonal_ + as_column(arange(tile_.queries)), keys_ - 1)
                              : full<int>({1, 1}, keys_ - 1);
    return arange(tile_.keys) <= last - key_tile * tile_.keys;
  }

  /// Sets the scores of masked keys to `hidden`. Only the few tiles that have such keys pay for it.
  template <typename T>
  void hide(Tile<T, 2>& scores, const Int& key_tile, T hidden) const {
    if_(hides_any(key_tile), [&] { scores = where(is_seen(key_tile), scores, hidden); });
  }

 private:
  AttentionTile tile_;
  bool causal_;
  Int keys_;
  Int diagonal_;  ///< The last key that the tile's first query sees, if it is causal.
};

template <typename T>
Tile<T, 2> power_of_two(const Tile<T, 2>& exponent) {
  return exp2(exponent, {.flush_to_zero = std::same_as<T, float>});  // one instruction of a GPU
}

/// The scores of the rows of `x` with those of `y`, not yet scaled. Every kernel gets the same bits for them.
template <typename T>
Tile<T, 2> scores_of(const Stored& x, const Stored& y, Tiling shape, int sign) {
  const auto scores = mma(x, y.transposed(), filled<T>(shape, 0));
  return sign == 1 ? scores : scores * sign;
}

/// The softmax of rows whose scores come a tile at a time. Weights are relative to the largest score so far,
/// so each step also gives `decay`, which rescales the earlier sums.
template <typename T>
class OnlineSoftmax {
 public:
  struct Step {
    Tile<T, 2> weights, decay;
  };

  OnlineSoftmax(int rows, const Scalar<T>& scale)
      : to_exponent_(scale * std::numbers::log2e),
        largest_(filled({rows, 1}, std::numeric_limits<T>::lowest())) {}

  /// Subtracts the largest score before scaling, since rounding a large scaled score would lose the
  /// differences.
  Step next(const Tile<T, 2>& scores) {
    const auto before = largest_;
    largest_ = maximum(largest_, max(scores, 1, keepdims));
    return {power_of_two((scores - largest_) * to_exponent_),
            power_of_two((before - largest_) * to_exponent_)};
  }

  /// Always finite, so that a row of masked scores has weights of zero.
  const Tile<T, 2>& largest() const { return largest_; }
  /// The weight that the largest score was given.
  Tile<T, 2> peak() const { return filled<T>({1, 1}, 1); }

 private:
  Scalar<T> to_exponent_;
  Tile<T, 2> largest_;
};

}  // namespace anytile::ops
