#include "gil.h"

#include <thread>

namespace ferrule::python {

void ReleasedGil::take() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // The interpreter is exiting, and before 3.14 it ends a daemon thread by unwinding it. The
    // frames above hold Python objects and some are noexcept, so wait here for the process to end,
    // as 3.14 itself does.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

bool ReleasedGil::interrupted() {
  // Taking the GIL from a busy thread costs 5 ms, so this is as rare as a prompt Ctrl-C allows.
  constexpr std::chrono::milliseconds kInterval(50);
  if (!interrupted_ && Clock::now() - checked_ >= kInterval) {
    take();
    interrupted_ = PyErr_CheckSignals() != 0;
    thread_ = PyEval_SaveThread();
    checked_ = Clock::now();
  }
  return interrupted_;
}

}  // namespace ferrule::python
