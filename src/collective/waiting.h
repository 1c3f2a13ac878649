#pragma once

#include <chrono>
#include <thread>

#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::collective {

/// Polls, because the engines' own waits have no timeout, ignore Ctrl-C, and keep a processor from the very
/// ranks that they wait for. Only a thread of the program's own may check for interrupts.
template <typename IsDone>
void wait_until(double timeout, const IsDone& is_done, bool is_interruptible = true) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!is_done()) {
    const Clock::time_point now = Clock::now();
    if (std::chrono::duration<double>(now - start).count() > timeout)
      fail(
          "timed out after {} seconds; another rank has ended, is stuck or is in a different call. If it is "
          "only slow, give the communicator a longer timeout",
          timeout);
    if (is_interruptible && now - start > kBetweenInterruptChecks) check_for_interrupts();
    now - start < 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(50us);
  }
}

/// MPI cannot take back a collective that was given up on, and may yet write to its memory. So if `use`
/// throws, that is never freed.
template <typename T, typename Use>
T lend(T value, const Use& use) {
  T* const lent = new T(std::move(value));
  use(*lent);
  return std::move(*std::unique_ptr<T>(lent));
}

}  // namespace anytile::collective
