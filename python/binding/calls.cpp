#include "binding/calls.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "platform/gpu/retired.h"
#include "support/interrupts.h"

namespace anytile::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

/// A call that waits in a driver cannot be stopped, and must not hold up the exit for good.
constexpr auto kLongestWait = 5s;

std::atomic<int> active_calls = 0;
thread_local int own_calls = 0;

std::atomic<bool> is_exiting = false, has_stopped_waiting = false;
thread_local bool is_exiting_thread = false;

bool must_stop() { return is_exiting && !is_exiting_thread; }

void check_signals() {
  if (must_stop()) throw Interrupted{};
  if (gettid() != getpid()) return;  // Python runs handlers on its main thread only.
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw Interrupted{std::make_exception_ptr(nb::python_error())};
}

void stop_other_threads() {
  is_exiting_thread = true;
  is_exiting = true;
  platform::keep_modules_loaded();
  const nb::gil_scoped_release unlocked;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (active_calls > own_calls && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
  has_stopped_waiting = true;
}

/// Other functions of atexit may still need their threads, and those registered earlier run later. But atexit
/// drops its arguments only after the last.
void stop_other_threads_after_atexit() {
  static bool has_run = false;  // They are also dropped unrun, in a child of multiprocessing.
  const nb::capsule argument(&has_run, [](void* /*flag*/) noexcept {
    if (has_run) stop_other_threads();
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) { has_run = true; }),
                                                  argument);
}

}  // namespace

ActiveCall::ActiveCall() {
  if (must_stop()) throw Interrupted{};
  ++active_calls;
  ++own_calls;
}

ActiveCall::~ActiveCall() {
  --own_calls;
  --active_calls;
}

Unlocked::~Unlocked() {
  while (has_stopped_waiting && must_stop()) pause();
  PyEval_RestoreThread(state_);
}

void handle_interrupts_and_exit() {
  set_interrupt_check(check_signals);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Interrupted& interrupt) {
      if (!interrupt.cause) return PyErr_SetNone(PyExc_SystemExit);
      try {
        std::rethrow_exception(interrupt.cause);
      } catch (nb::python_error& error) {
        error.restore();
      }
    }
  });
  stop_other_threads_after_atexit();
  pthread_atfork(nullptr, nullptr, [] { active_calls = own_calls; });
}

}  // namespace anytile::python
