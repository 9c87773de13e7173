#include "gil.h"

namespace ferrule::python {

void ReleasedGil::take() {
  unless_exiting([&] { PyEval_RestoreThread(thread_); });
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
