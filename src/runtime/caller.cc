#include "runtime/caller.h"

#include "base/errors.h"

namespace ferrule::runtime {

void Caller::stop_if_asked() const {
  if (options_.cancelled) {
    const FloatModeScope callers(mode_.outer());
    if (options_.cancelled()) fail(ErrorCode::Cancelled, "the run was cancelled");
  }
  if (options_.timeout && Clock::now() - start_ >= *options_.timeout) {
    fail(ErrorCode::TimedOut, "the run passed its timeout of {} s",
         std::chrono::duration<double>(*options_.timeout).count());
  }
}

void Caller::tell(StepProfile step, Clock::time_point start, Clock::time_point end) const {
  step.start = start - start_;
  step.duration = end - start;
  const FloatModeScope callers(mode_.outer());
  options_.profile(step);
}

}  // namespace ferrule::runtime
