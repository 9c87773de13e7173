#pragma once

#include <cstddef>
#include <vector>

#include "ferrule/tensor.h"
#include "vision/boxes.h"

namespace ferrule::vision {

/// The boxes that score above `min_score` in YOLOv8's and YOLO11's output, which is float32
/// [1, 4 + classes, boxes]: a centre and a size in pixels, then a score for each class.
/// `classes` is 0 if it is not known. Throws for an output of another layout.
std::vector<Detection> decode_yolov8(const Tensor& output, std::size_t classes, float min_score);

}  // namespace ferrule::vision
