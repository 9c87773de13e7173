#pragma once

#include <algorithm>
#include <cmath>

// The weight that interpolation gives to a sample at some distance.
namespace ferrule::ops {

inline double linear_filter(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// Keys's cubic convolution, whose slope at distance 1 is `a`.
inline double cubic_filter(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((((a + 2) * x) - (a + 3)) * x * x) + 1;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

}  // namespace ferrule::ops
