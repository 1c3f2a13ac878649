// What the passes of attention share. Its arrays are [batch, head, position, feature].
#pragma once

#include "ops/call.h"

namespace anytile::ops {

constexpr int kMaxFeatures = 256;

struct AttentionTile {
  int queries, keys;
  int features, value_features;
};

/// Returns the scale.
double check_attention(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                       const Attention& options);

/// With the features that cover those of `q` and `v`.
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

  /// Sets the scores of the keys that are not seen, in the few tiles that have any.
  template <typename T>
  void hide(Tile<T, 2>& scores, const Int& key_tile, T hidden) const {
    if_((key_tile + 1) * tile_.keys > (causal_ ? minimum(diagonal_ + 1, keys_) : keys_), [&] {
      const auto last = causal_ ? minimum(diagonal_ + as_column(arange(tile_.queries)), keys_ - 1)
                                : full<int>({1, 1}, keys_ - 1);
      scores = where(arange(tile_.keys) <= last - key_tile * tile_.keys, scores, hidden);
    });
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

}  // namespace anytile::ops
