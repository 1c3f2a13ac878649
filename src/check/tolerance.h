// The numerical contract of docs/numerics.md, as a bound that travels with each element.
//
// No one tolerance suits a whole kernel: a copy must be exact, while a sum that cancels may keep no digit. So
// in a comparison each operation adds what the contract allows it to `Shadow::error`, and passes on what its
// operands' errors could do. An infinite error means that nothing is promised.
#pragma once

#include <cmath>

#include "check/tile.h"
#include "ir/arithmetic.h"

namespace anytile::check {

inline double nan_as_infinity(double error) { return std::isnan(error) ? INFINITY : error; }

/// Zero for equal elements, and for two NaNs.
double distance(ir::Scalar scalar, uint64_t a, uint64_t b);

struct Terms {
  int64_t count = 0;
  double magnitude = 0;  ///< The sum of their absolute values.
  bool are_integers = true;

  void add(double term, double error) {
    ++count;
    magnitude += std::fabs(term) + error;
    are_integers &= error == 0 && term == std::floor(term);
  }
};

/// The gap between 1 and the next number.
double precision_of(ir::Scalar scalar);
double precision_of_mma(ir::Scalar operand, ir::Scalar accumulator);
/// How much two orders of summation may differ, with additions of precision `adder` and a result of type
/// `sum`.
double error_of_sum(const Terms& terms, double adder, ir::Scalar sum);

void bound_elementwise(const ir::Op& op, const ir::Arithmetic& arithmetic, Operands operands, bool is_opencl,
                       Tile& result);
/// Adds to the error of a reduction or scan what another order of combining could change.
void bound_fold(const ir::Function& function, const ir::Op& op, const Tile& terms, ir::Value value,
                Tile& result);

}  // namespace anytile::check
