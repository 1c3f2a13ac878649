// The tile of a matmul, chosen from its sizes and the device, without timing anything.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

struct ProductTile {
  int rows, columns, depth;
};

constexpr int kMaxMatmulSplits = 64;

struct MatmulPlan {
  ProductTile tile;
  int64_t splits = 1;          ///< Of the depth, among blocks.
  bool is_transposed = false;  ///< With one row: `b` is contiguous along its depth.
  bool aligns_factors =
      false;  ///< A copy of a factor would pay for itself, if the fast paths cannot read it.
  Choices choices = {};
  bool has_runs = false;  ///< See long_sum.h.
};

/// The factors are [batch, row, column].
MatmulPlan plan_matmul(const Call& call, const Tensor& a, const Tensor& b);

}  // namespace anytile::ops
