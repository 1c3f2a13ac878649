// Long calls from Python: Ctrl-C stops them, and the interpreter's exit waits for them.
//
// Once the interpreter finalises, it ends any daemon thread that asks for the GIL, wherever that thread is.
// In the middle of a call that would abort the process. So the exit first stops those calls with SystemExit.
#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// Marks a call that may release the GIL, or run Python code. It throws once the exit has
/// begun.
class ActiveCall {
 public:
  ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall();
};

/// Releases the GIL for as long as it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  ActiveCall call_;
  PyThreadState* state_ = PyEval_SaveThread();
};

void handle_interrupts_and_exit();

}  // namespace anytile::python
