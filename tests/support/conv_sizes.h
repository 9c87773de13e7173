#pragma once

#include <algorithm>

#include "base/shape.h"

namespace ferrule::testing {

struct ConvSizes {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;  // Per group, like the outputs.
  int64_t outputs = 1;
  Shape picture = {};
  Shape kernel = {};
  Shape strides = Shape(kernel.size(), 1);
  Shape dilations = Shape(kernel.size(), 1);
  Shape pads = Shape(2 * kernel.size(), 0);
};

struct ConvShapes {
  Shape input;
  Shape weights;
  Shape output;
  int64_t depth;
};

/// The picture grows if the window needs it.
inline ConvShapes shapes_of(const ConvSizes& sizes) {
  Shape input{sizes.batch, sizes.groups * sizes.inputs};
  Shape weights{sizes.groups * sizes.outputs, sizes.inputs};
  Shape output{sizes.batch, weights[0]};
  int64_t depth = sizes.inputs;
  for (std::size_t axis = 0; axis < sizes.kernel.size(); ++axis) {
    const int64_t span = ((sizes.kernel[axis] - 1) * sizes.dilations[axis]) + 1;
    const int64_t pads = sizes.pads[axis] + sizes.pads[axis + sizes.kernel.size()];
    input.push_back(std::max(sizes.picture[axis], span - pads));
    weights.push_back(sizes.kernel[axis]);
    output.push_back(((input.back() + pads - span) / sizes.strides[axis]) + 1);
    depth *= sizes.kernel[axis];
  }
  return {input, weights, output, depth};
}

}  // namespace ferrule::testing
