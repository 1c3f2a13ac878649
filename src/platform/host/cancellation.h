#pragma once

#include <atomic>
#include <exception>
#include <thread>

#include "support/interrupts.h"

namespace anytile::platform::host {

/// The first failure on any thread of a launch, which stops all the others. The launching thread makes it.
class Cancellation {
 public:
  bool is_requested() const { return is_requested_.load(std::memory_order_relaxed); }

  /// Runs `work`, unless something has failed. Returns whether all is still well.
  template <typename Work>
  bool attempt(const Work& work) noexcept {
    try {
      if (!is_requested()) work();
    } catch (...) {
      if (!is_requested_.exchange(true)) failure_ = std::current_exception();
    }
    return !is_requested();
  }

  /// Returns whether to stop. The launching thread checks for interrupts, once the launch has become a long
  /// one.
  bool poll(std::chrono::steady_clock::time_point now = std::chrono::steady_clock::now()) noexcept {
    if (now - start_ > kBetweenInterruptChecks && std::this_thread::get_id() == launcher_)
      attempt(check_for_interrupts);
    return is_requested();
  }

  std::chrono::steady_clock::time_point start() const { return start_; }

  /// After all threads have left the launch.
  void rethrow_any() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::atomic<bool> is_requested_ = false;
  std::exception_ptr failure_;
  std::thread::id launcher_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace anytile::platform::host
