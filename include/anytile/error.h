#pragma once

#include <stdexcept>

#include "anytile/common.h"

namespace anytile {

/// Every failure that anytile reports. The message names the cause and, where there is one, the cure.
class ANYTILE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault in a kernel, found by the `check` backend. The message starts with `file:line`.
class ANYTILE_API CheckError : public Error {
 public:
  using Error::Error;
};

}  // namespace anytile
