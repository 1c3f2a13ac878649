// Failures of a platform that the runtime has more to say about, since it knows the kernel.
#pragma once

#include "anytile/error.h"

namespace anytile::platform {

/// A platform's compiler failed on generated source.
class Rejection : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The launch that was waited for did something that its device forbids.
class Fault : public Error {
 public:
  using Error::Error;
};

constexpr const char* kTryCheck = "Launch it on the `check` backend to find the line at fault";

}  // namespace anytile::platform
