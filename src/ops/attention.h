// What the forward and backward passes of attention share. The arrays are [batch, head, position, feature].
#pragma once

#include <numbers>

#include "ops/attention_variant.h"
#include "ops/pages.h"

namespace anytile::ops {

constexpr int kMaxFeatures = 256;

struct AttentionTile {
  int queries, keys;
  int features, value_features;
};

/// Checks the arguments.
AttentionSetup set_up_attention(Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                                const Attention& given);
/// Copies the tensors of the options that overlap an output, and broadcasts the mask.
void keep_apart(Call& call, AttentionSetup& setup, const Tensor& q, int64_t keys,
                std::initializer_list<Tensor> outputs);
/// The most keys that a sequence can have.
int64_t key_capacity(const Tensor& k, const Attention& options);

struct AttentionBlocks {
  AttentionSetup setup;
  int64_t count;
};
/// The tile blocks that cover the positions of `own` in tiles of `length`, and loop over those of `other`.
AttentionBlocks blocks_along(Call& call, AttentionSetup setup, const Tensor& own, const Tensor& other,
                             bool owns_keys, int length);

/// The tile for these scores, with enough features to cover those of `q` and `v`.
inline AttentionTile attention_tile(Tiling scores, const Tensor& q, const Tensor& v) {
  return {scores.rows, scores.columns, covering(q.extent(3), 16, kMaxFeatures),
          covering(v.extent(3), 16, kMaxFeatures)};
}

template <typename T>
Tile<T, 2> power_of_two(const Tile<T, 2>& exponent) {
  return exp2(exponent, {.flush_to_zero = std::same_as<T, float>});  // one instruction of a GPU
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
