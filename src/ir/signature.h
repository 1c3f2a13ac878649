#pragma once

#include <string>
#include <vector>

#include "ir/scalar.h"

namespace anytile::ir {

/// An array argument. It takes 1 + 2 * rank flat parameters: a pointer, the extents and the strides.
struct ArrayParameter {
  std::string name;
  size_t pointer = 0;  ///< The index of its first flat parameter.
  size_t rank = 0;
  Scalar scalar = Scalar::F32;
  bool written = false;
};

/// What the IR does not say about a kernel's parameters.
struct Signature {
  std::vector<ArrayParameter> arrays;
};

}  // namespace anytile::ir
