// Calls from Python that outlast a moment: Ctrl-C stops them, and the interpreter's exit waits for them.
//
// Once the interpreter finalises, it ends any daemon thread that asks for its lock, wherever that thread is.
// In the middle of a call that would abort the process. So the exit first stops those calls with SystemExit.
#pragma once

#include <nanobind/nanobind.h>

namespace anytile::python {

/// Marks a call that may give up the interpreter's lock, or run Python code. It throws once the exit has
/// begun.
class ActiveCall {
 public:
  ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall();
};

/// Gives up the interpreter's lock for as long as it lives.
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
