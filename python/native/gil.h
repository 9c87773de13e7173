#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

namespace ferrule::python {

/// For a call of Python's C interface that may wait for the GIL. Before 3.14, an exiting
/// interpreter ends a daemon thread there by unwinding it. The frames above hold Python objects and
/// some are noexcept, so this waits for the process to end, as 3.14 itself does.
template <class Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

/// The GIL, for any thread that lacks it.
class HeldGil {
 public:
  HeldGil() = default;
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = unless_exiting([] { return PyGILState_Ensure(); });
};

/// The calling thread's right to run Python, given up for a while.
class ReleasedGil {
 public:
  /// Calls `action(gil)` without the GIL, and has it back on every way out.
  template <class Action>
  static void during(const Action& action) {
    ReleasedGil gil;
    std::exception_ptr error;
    try {
      action(gil);
    } catch (...) {
      error = std::current_exception();
    }
    gil.take();  // Outside the handler, where a dying interpreter's unwinding can be caught.
    if (error) std::rethrow_exception(error);
  }

  /// Runs Python's signal handlers, unless they ran a moment ago. True if one raised, as Ctrl-C
  /// does; its exception is then pending. Cheap enough to ask before every step.
  bool interrupted();

 private:
  using Clock = std::chrono::steady_clock;

  ReleasedGil() = default;
  void take();

  PyThreadState* thread_ = PyEval_SaveThread();
  Clock::time_point checked_ = Clock::now();
  bool interrupted_ = false;
};

/// What `action` returns, called without the GIL.
template <class Action>
auto without_gil(const Action& action) {
  std::optional<decltype(action())> result;
  ReleasedGil::during([&](ReleasedGil&) { result.emplace(action()); });
  return *std::move(result);
}

}  // namespace ferrule::python
