#pragma once

#include <cstddef>

namespace ferrule::vision {

/// Calls `step(i)` for each index below `count`, in a form that compilers vectorise at -O2. No step
/// may touch what another writes. `step` should hold its pointers by value, and have no branch.
template <class Step>
void in_lanes(std::size_t count, const Step step) {
  constexpr std::size_t kLanes = 16;
  std::size_t first = 0;
  for (; first + kLanes <= count; first += kLanes) {
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
    for (std::size_t lane = 0; lane < kLanes; ++lane) step(first + lane);
  }
  for (; first < count; ++first) step(first);
}

}  // namespace ferrule::vision
