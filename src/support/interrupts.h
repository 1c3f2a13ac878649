// Stopping long work, such as a compilation or a launch on the CPU, when the user presses Ctrl-C.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <stop_token>

namespace anytile {

/// It is not a std::exception, so that no handler of errors takes it for one.
struct Interrupted {
  std::exception_ptr cause;  ///< For the program to see, such as Python's KeyboardInterrupt. It may be null.
};

constexpr std::chrono::milliseconds kBetweenInterruptChecks{100};

/// A language binding gives this once. `check` runs the program's signal handlers, and may throw
/// `Interrupted`.
void set_interrupt_check(void (*check)());

/// May throw `Interrupted`. It costs one reading of the clock, unless a check is due.
void check_for_interrupts();

/// While this lives, a request to stop `token` interrupts this thread.
class StopScope {
 public:
  explicit StopScope(std::stop_token token);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

 private:
  std::stop_token outer_;
};

/// Whether this thread's `StopScope` was asked to stop.
bool is_stop_requested();

std::unique_lock<std::timed_mutex> lock_interruptibly(std::timed_mutex& mutex);

template <typename T>
void wait_interruptibly(const std::future<T>& result) {
  while (result.wait_for(kBetweenInterruptChecks) != std::future_status::ready) check_for_interrupts();
}

/// Runs `task` on another thread, and calls `wait`. If that throws, the task is asked to stop, and is left to
/// end alone.
void run_beside(std::function<void()> task, const std::function<void()>& wait);

/// For a call into a library that never checks for interrupts. `work` may outlive this call, so it must own
/// all that it uses.
template <typename Work>
auto run_interruptibly(Work work) {
  using Result = decltype(work());
  const auto task = std::make_shared<std::packaged_task<Result()>>(std::move(work));
  std::future<Result> result = task->get_future();
  run_beside([task] { (*task)(); }, [&] { wait_interruptibly(result); });
  return result.get();
}

}  // namespace anytile
