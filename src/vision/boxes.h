#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ferrule/detector.h"

namespace ferrule::vision {

/// A Detection before it has a name. Its score is never NaN.
struct Candidate {
  Box box;
  float score = 0;
  int label = 0;
  std::size_t row = 0;  ///< Its place among the boxes of a YOLO layout.
};

/// The area that two boxes share over the area that they cover; 0 if they cover none.
float intersection_over_union(const Box& a, const Box& b);

/// The overlap of the normal distributions that have two boxes' means and variances: 1 less their
/// Hellinger distance, also known as ProbIoU.
float probabilistic_overlap(const RotatedBox& a, const RotatedBox& b);

/// `box`, turned about its centre.
RotatedBox turned(const Box& box, float angle);

Box upright_round(const RotatedBox& box);

/// The best `most` of `candidates`, the best first. Equals keep their order.
std::vector<Candidate> best_of(const std::vector<Candidate>& candidates, std::size_t most);

/// The same without any that overlaps a better one of its class that is kept by more than
/// `max_overlap`. So 1 suppresses nothing.
std::vector<Candidate> suppress(const std::vector<Candidate>& candidates, float max_overlap,
                                std::size_t most);

/// The same for boxes that are turned by the angles of their rows, by `probabilistic_overlap`. As
/// in ultralytics, one that is suppressed still suppresses others.
std::vector<Candidate> suppress_rotated(const std::vector<Candidate>& candidates,
                                        std::span<const float> angles, float max_overlap,
                                        std::size_t most);

}  // namespace ferrule::vision
