// Keeps generated code that touches forbidden memory from ending the process. A signal that arises anywhere
// else goes to whoever handled it before.
#pragma once

#include <functional>

namespace anytile::platform {

/// Throws `Fault` if `work` has one. It stops there with nothing unwound, so it must own nothing.
void run_guarded(const std::function<void()>& work);

/// While this lives, the thread is outside `run_guarded`, as when generated code has called its host.
class Unguarded {
 public:
  Unguarded();
  Unguarded(const Unguarded&) = delete;
  Unguarded& operator=(const Unguarded&) = delete;
  ~Unguarded();

 private:
  void* way_out_;
};

}  // namespace anytile::platform
