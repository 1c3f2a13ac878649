// Interval arithmetic on the IR's integers. The index facts use it for any launch, and the launch facts for
// one.
#pragma once

#include <cstdint>
#include <span>

#include "ir/function.h"

namespace anytile::analysis {

/// The least and the most that an element may be, read as signed. So true is -1.
struct Interval {
  int64_t lowest = 0, highest = 0;

  static Interval of_any(ir::Scalar integer);
  bool is_single() const { return lowest == highest; }
};

/// Of the result of an element-wise operation on integers. Any value, if it may wrap.
Interval interval_of(const ir::Function& function, const ir::Op& op, std::span<const Interval> operands);

}  // namespace anytile::analysis
