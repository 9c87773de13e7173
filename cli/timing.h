#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

namespace ferrule::cli {

using Milliseconds = std::chrono::duration<double, std::milli>;

class Stopwatch {
 public:
  double ms() const { return Milliseconds(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// How long to go on measuring: for `runs` runs, or if that is 0, for `seconds` and at least once.
struct Budget {
  double seconds = 0;
  std::size_t runs = 0;

  bool allows(std::size_t done, const Stopwatch& since_start) const {
    return runs != 0 ? done < runs : done == 0 || since_start.ms() < seconds * 1000;
  }
};

/// The least of the `sorted` values that `percent` of them do not exceed. There must be one.
inline double percentile(const std::vector<double>& sorted, std::size_t percent) {
  const std::size_t rank = (sorted.size() * percent + 99) / 100;
  return sorted[std::max<std::size_t>(rank, 1) - 1];
}

}  // namespace ferrule::cli
