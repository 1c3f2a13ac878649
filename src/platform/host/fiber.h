#pragma once

#include <ucontext.h>

#include <functional>

namespace anytile::platform::host {

/// A function with a stack of its own, which takes turns with its caller on one thread. Destroying a
/// suspended fiber unwinds nothing, so its function must own nothing while it is suspended.
class Fiber {
 public:
  /// `body` starts at the first `resume`. It must neither return nor throw.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Returns when the body suspends.
  void resume();
  /// For the body.
  void suspend() { swapcontext(&own_, &callers_); }

 private:
  static void enter();

  std::function<void()> body_;
  void* stack_;
  ucontext_t own_{}, callers_{};
};

}  // namespace anytile::platform::host
