#pragma once

#include <cfenv>

namespace anytile {

/// While this lives, the thread rounds to nearest and keeps subnormal numbers, as the numerical contract
/// says. A program may have set another mode, as torch.set_flush_denormal does, and new threads inherit it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&callers_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&callers_); }

 private:
  femode_t callers_{};
};

}  // namespace anytile
