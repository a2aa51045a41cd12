// Lets other Python threads, and signal handlers, run during a call.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <exception>

#include "runtime/threads.h"

namespace fastrnn {

// For a plain call of Python's C API that may wait for the GIL, as any Python code may.
template <class Call>
auto unless_exiting(Call call) {
  try {
    return call();
  } catch (...) {
    // Python is exiting, and ends a daemon thread by unwinding it. That would release our Python
    // objects without the GIL, so the thread waits here for the process to end.
    for (;;) pause();
  }
}

inline void take_gil(PyThreadState* thread) {
  unless_exiting([&] { PyEval_RestoreThread(thread); });
}

// Calls `work(interrupted)`. If a signal's handler raises meanwhile, as Ctrl-C's does, so does
// this.
template <class Work>
void without_gil(Work work) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work(Interrupted([thread] {
      take_gil(thread);
      const bool raised = PyErr_CheckSignals() != 0;
      PyEval_SaveThread();
      return raised;
    }));
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(thread);
  if (PyErr_Occurred()) throw pybind11::error_already_set();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fastrnn
