#pragma once

#include <cstddef>
#include <vector>

#include "ferrule/detector.h"

namespace ferrule::vision {

/// A Detection before it has a name. Its score is never NaN.
struct Candidate {
  Box box;
  float score = 0;
  int label = 0;
};

/// The area that two boxes share over the area that they cover; 0 if they cover none.
float intersection_over_union(const Box& a, const Box& b);

/// The best `most` of `candidates`, the best first, without any that overlaps a better one of its
/// class by more than `max_overlap`. So 1 suppresses nothing.
std::vector<Candidate> suppress(std::vector<Candidate> candidates, float max_overlap,
                                std::size_t most);

}  // namespace ferrule::vision
