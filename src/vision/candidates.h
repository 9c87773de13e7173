#pragma once

#include <span>
#include <vector>

#include "vision/boxes.h"
#include "vision/layout.h"

namespace ferrule::vision {

/// The finite boxes that score above `min_score` in the outputs that `Ports` lists, without the
/// prototypes. Those of a YOLO layout are in the canvas's pixels, and the others in those of a
/// picture of size `picture`. Throws Unsupported for outputs that do not have that layout, by their
/// shapes or their values.
std::vector<Candidate> read_candidates(Layout layout, std::span<const Tensor> outputs, Size picture,
                                       float min_score, const Head& head = {});

/// The numbers that the head adds to a candidate's row of the first output, which is float32.
std::vector<float> extras_of(const Candidate& candidate, Layout layout, const Tensor& output,
                             const Head& head);

/// Throws Unsupported unless all are from 0 to 1. NaN passes.
void expect_scores(std::span<const float> scores);

/// Throws Unsupported if the last class of an output of the layout yolov8 is rather the angle of a
/// rotated box. Most boxes hold nothing, so no real class is the best, and likely, in most of them.
void expect_no_angles(const Tensor& output);

}  // namespace ferrule::vision
