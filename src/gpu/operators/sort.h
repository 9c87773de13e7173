#pragma once

#include "gpu/kernel.h"

namespace ferrule::gpu {

/// Both are dense, and last until the step ends.
struct Sorted {
  Argument values;
  Argument positions;  ///< Of int64: where in its lane each value was.
};

/// The largest integer that sorts as such when it is taken for a float.
inline constexpr int64_t kLargestSortedInteger = 0x7F800000;

/// Sorts dense lanes of floats, which are not empty, as TopK does: equal ones keep their order.
Sorted launch_sort(const Argument& x, int64_t lanes, int64_t length, bool descending,
                   Encoder& encoder);

}  // namespace ferrule::gpu
