// Lets other Python threads run during a call.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>

namespace fastrnn {

template <class Work>
void without_gil(Work work) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // Python is exiting, and ends a daemon thread by unwinding it. That would release our Python
    // objects without the GIL, so the thread waits here for the process to end.
    for (;;) pause();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fastrnn
