#pragma once

#include "ferrule/options.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// Gives the inputs' axes the sizes in `axis_sizes` and `denoted_sizes`. Throws BadOption for a
/// size that an axis cannot have.
void fix_axes(ModelProto& model, const SessionOptions& options);

}  // namespace ferrule::onnx
