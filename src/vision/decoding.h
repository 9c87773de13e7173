#pragma once

#include <vector>

#include "ferrule/detector.h"
#include "vision/layout.h"
#include "vision/placing.h"
#include "vision/task.h"

namespace ferrule::vision {

/// What one picture's part of the outputs that `Ports` lists shows, the best first. Throws
/// Unsupported for outputs that do not have that layout and head, by their shapes or their values.
std::vector<Detection> decode_outputs(std::vector<Tensor> outputs, Layout layout, const Head& head,
                                      const Placing& placing, const DetectorOptions& options);

}  // namespace ferrule::vision
