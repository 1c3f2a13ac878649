// Random valid kernels whose results are exact, so that every backend must equal `check` bit for bit.
// Sums and MMAs, which may be reordered, are given only small integers.
#pragma once

#include <vector>

#include "ir/function.h"
#include "ir/launch.h"

namespace anytile::fuzz {

struct RandomArray {
  ir::Scalar scalar;
  ir::Shape extents, strides;
  int64_t misalignment = 0;  ///< In elements, from a 16-byte boundary.
  bool holds_small_integers = false;
  int64_t list_length = 0;  ///< If not 0, the parameter is a list of that many such arrays.
};

enum class Focus : uint8_t {
  Language,
  Addresses,  ///< Gathers, strided views, short rows, and what loops advance.
  Pipelines,  ///< Loops of MMAs with operands of every kind, persistent loops, and very long rows.
  Models,     ///< Quantised operands, fused epilogues, hints, and passes over rows.
};

struct RandomKernel {
  ir::Function function;
  std::vector<RandomArray> arrays;  ///< All of its parameters, each of rank 2.
  ir::Grid grid;
};

/// A kernel is grown by steps, each from a seed of its own, so leaving some out still gives a kernel.
RandomKernel random_kernel(const std::vector<uint64_t>& steps, int64_t blocks, Focus focus = Focus::Language,
                           bool may_take_lists = true);

}  // namespace anytile::fuzz
