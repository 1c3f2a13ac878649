#pragma once

#include "anytile/ops.h"

namespace anytile::detail {

/// How a language binding has an operation use the arrays of its own library.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// For an `out` that is none.
  virtual ops::Tensor output(DType type, const Extents& shape) = 0;
  /// On a GPU, for the work that is queued before this is destroyed. None leaves it to the driver.
  virtual ops::Tensor scratch(int64_t bytes) = 0;
};

}  // namespace anytile::detail
