#pragma once

#include "anytile/ops.h"

namespace anytile::detail {

/// Lets a language binding allocate an operation's arrays with its own array library.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Allocates the result, when the caller gave no `out`.
  virtual ops::Tensor output(DType type, const Extents& shape) = 0;
  /// GPU memory for the work that is queued before this allocator is destroyed. A null tensor leaves the
  /// allocation to the driver.
  virtual ops::Tensor scratch(int64_t bytes) = 0;
};

}  // namespace anytile::detail
