#pragma once

#include <cstddef>
#include <vector>

namespace ferrule::vision {

/// In pixels, where the first pixel reaches from 0 to 1.
struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
};

struct Detection {
  Box box;
  float score = 0;
  int label = 0;  ///< The index of its class.
};

/// The area that two boxes share over the area that they cover; 0 if they cover none.
float intersection_over_union(const Box& a, const Box& b);

/// The best `most` of `candidates`, the best first, without any that overlaps a better one of its
/// class by more than `max_overlap`. No score may be NaN.
std::vector<Detection> suppress(std::vector<Detection> candidates, float max_overlap,
                                std::size_t most);

}  // namespace ferrule::vision
