#include "support/interrupts.h"

#include <atomic>
#include <thread>
#include <vector>

#include "support/scope_exit.h"
#include "support/support.h"

namespace anytile {
namespace {

std::atomic<void (*)()> interrupt_check = nullptr;

thread_local std::stop_token stop_token;
thread_local std::chrono::steady_clock::time_point last_check;
thread_local bool runs_signal_handlers = false;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_for_interrupts() {
  if (is_stop_requested()) throw Interrupted{};
  void (*const check)() = interrupt_check;
  const auto now = std::chrono::steady_clock::now();
  if (!check || runs_signal_handlers || now - last_check < kBetweenInterruptChecks) return;
  last_check = now;
  runs_signal_handlers = true;
  const ScopeExit resume([] { runs_signal_handlers = false; });
  check();
}

StopScope::StopScope(std::stop_token token) : outer_(std::exchange(stop_token, std::move(token))) {}

StopScope::~StopScope() { stop_token = std::move(outer_); }

bool is_stop_requested() { return stop_token.stop_requested(); }

std::unique_lock<std::timed_mutex> lock_interruptibly(std::timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock && runs_signal_handlers)  // This very thread may hold it.
    fail("a signal handler cannot use a kernel that is still being compiled or launched");
  // ThreadSanitizer knows only the wait on the system's clock.
  while (!lock && !lock.try_lock_until(std::chrono::system_clock::now() + kBetweenInterruptChecks))
    check_for_interrupts();
  return lock;
}

void run_beside(std::function<void()> task, const std::function<void()>& wait) {
  std::jthread thread([task = std::move(task)](std::stop_token token) {
    const StopScope scope(std::move(token));
    task();
  });
  try {
    wait();
  } catch (...) {
    // They are joined when this thread ends, which is before a library's own static objects are destroyed.
    thread_local std::vector<std::jthread> abandoned;
    abandoned.emplace_back(std::move(thread)).request_stop();
    throw;
  }
}

}  // namespace anytile
