// The tile of a matmul, chosen from its sizes and the device, without timing anything.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

struct MatmulTile {
  int rows, columns, k;
};

constexpr int kMaxMatmulSplits = 64;

struct MatmulPlan {
  MatmulTile tile;
  int64_t splits = 1;            ///< Of K, among tile blocks.
  bool is_transposed = false;    ///< With one row: `b` is K-major.
  bool aligns_operands = false;  ///< Copying an operand pays off, if the fast paths cannot read it.
  Choices choices = {};
  int last_k = 0;  ///< If not zero, what is left of K after the whole tiles goes in tiles of this length.
                   ///< There are no splits.
  bool has_runs = false;  ///< See long_sum.h.
};

/// The most splits of so many tiles of K, up to `wanted`, such that none is empty or has fewer than `least`.
int64_t splits_of_k(int64_t tiles, int64_t wanted, int64_t least);

/// For a matmul that fills the device, whatever its sizes.
MatmulTile large_matmul_tile(const Hardware& hardware, DType operands);

/// The operands are [batch, row, column].
MatmulPlan plan_matmul(const Call& call, const Tensor& a, const Tensor& b);

}  // namespace anytile::ops
