#pragma once

#include <span>
#include <vector>

#include "vision/boxes.h"
#include "vision/layout.h"

namespace ferrule::vision {

/// The finite boxes that score above `min_score` in the outputs that `Ports` lists. Those of a YOLO
/// layout are in the canvas's pixels, and the others in those of a picture of size `picture`.
/// Throws Unsupported for outputs that do not have that layout, by their shapes or their values.
std::vector<Candidate> read_candidates(Layout layout, std::span<const Tensor> outputs, Size picture,
                                       float min_score);

/// Throws Unsupported if the last class of an output of the layout yolov8 is rather the angle of a
/// rotated box. Most boxes hold nothing, so no real class is the best, and likely, in most of them.
void expect_no_angles(const Tensor& output);

}  // namespace ferrule::vision
