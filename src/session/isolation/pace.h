#pragma once

#include <chrono>

#include "session/isolation/system.h"

namespace ferrule::isolation {

/// A worker's own clock, which leaves out the time that its threads wait for a core. So an
/// overloaded machine does not make a worker look hung.
class Pace {
 public:
  using Duration = std::chrono::nanoseconds;

  /// Takes what the worker is doing, so long after the last look.
  void observe(Duration gap, const Child::Activity& activity, bool has_answered);

  /// The time that each of its threads has had, to work or to sleep.
  Duration had() const { return had_; }

  /// For how long it has done nothing at all.
  Duration silence() const { return silence_; }

 private:
  Child::Activity last_;
  Duration had_{};
  Duration silence_{};
};

}  // namespace ferrule::isolation
