#pragma once

#include "onnx/import.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// For a source that `parse_model` has passed, and a reader of that source.
SplitModel split_off_weights(Source& source, TensorReader& reader);

}  // namespace ferrule::onnx
