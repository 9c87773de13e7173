#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <optional>
#include <utility>

namespace ferrule::python {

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
