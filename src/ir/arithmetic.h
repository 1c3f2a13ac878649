// The meaning of the element-wise operations, shared by `check` and by constant folding.
//
// Where Tile IR leaves a result undefined, anytile picks one, and every backend gives it:
//  - division and remainder by zero give 0, and the most negative integer over -1 wraps;
//  - a shift by the width or more shifts every bit out;
//  - a float converts to the nearest integer in range, and NaN to 0; but to an i1 it is `x != 0`, which
//    cuTile's conversion to bool relies on.
#pragma once

#include <array>

#include "ir/function.h"

namespace anytile::ir {

/// All that the result of an element-wise operation depends on, read once from its types and attributes.
struct Arithmetic {
  Arithmetic(const Function& function, const Op& op);

  /// One element of the result, from the bit patterns of the operands.
  uint64_t operator()(const std::array<uint64_t, 3>& operands) const;
  /// Many elements. An operand has as many, or else one for them all.
  void apply(std::span<const std::span<const uint64_t>> operands, std::span<uint64_t> results) const;

  Opcode code;
  Family family;
  Scalar first, last, result;  ///< Of the operands, and of the result.
  int first_width, last_width;
  uint64_t result_mask;
  Rounding rounding;
  Predicate predicate;
  bool is_signed, flushes, propagates_nan, is_ordered;
};

/// What an atomic update leaves in memory that held `old`.
uint64_t updated_atomically(const Op& op, Scalar scalar, uint64_t old, uint64_t first, uint64_t second);

}  // namespace anytile::ir
