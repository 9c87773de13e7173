#pragma once

#include <chrono>

#include "base/float_mode.h"
#include "ferrule/options.h"

namespace ferrule::runtime {

using Clock = std::chrono::steady_clock;

/// The caller's side of one run. Its callbacks get the floating-point mode that it came with.
class Caller {
 public:
  Caller(const RunOptions& options, Clock::time_point start) : options_(options), start_(start) {}

  void stop_if_asked() const;

  /// Calls `action`, and then, if the caller wants a profile, `describe()` for a StepProfile.
  template <class Action, class Describe>
  void take_step(const Action& action, const Describe& describe) const {
    stop_if_asked();
    const Clock::time_point start = options_.profile ? Clock::now() : start_;
    action();
    if (!options_.profile) return;
    const Clock::time_point end = Clock::now();
    tell(describe(), start, end);
  }

  bool wants_profile() const { return options_.profile != nullptr; }

  /// For a caller that does.
  void tell(StepProfile step, Clock::time_point start, Clock::time_point end) const;

 private:
  const RunOptions& options_;
  const Clock::time_point start_;
  const FloatModeScope mode_{standard_float_mode()};
};

}  // namespace ferrule::runtime
