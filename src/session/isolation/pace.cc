#include "session/isolation/pace.h"

#include <algorithm>

namespace ferrule::isolation {

void Pace::observe(Duration gap, const Child::Activity& activity, bool has_answered) {
  const Duration worked = std::max(activity.processor_time - last_.processor_time, Duration());
  const int threads =
      std::max(activity.runnable.value_or(worked > Duration() ? 1 : 0), last_.runnable.value_or(0));
  had_ += threads == 0 ? gap : std::min(gap, worked / threads);
  silence_ = threads == 0 && !has_answered ? silence_ + gap : Duration();
  last_ = activity;
}

}  // namespace ferrule::isolation
