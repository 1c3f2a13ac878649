#pragma once

#include <atomic>
#include <functional>

namespace anytile::platform {

/// Keeps generated code that touches forbidden memory from ending the process. A signal that arises anywhere
/// else goes to whoever handled it before.
class FaultGuard {
 public:
  /// From any thread. `work` stops at its first fault, with nothing unwound, so it must own nothing.
  /// After a fault, no more work starts.
  void run(const std::function<void()>& work);
  /// Throws `Fault` if any work had one.
  void require_no_fault() const;

 private:
  std::atomic<bool> has_fault_ = false;
};

}  // namespace anytile::platform
