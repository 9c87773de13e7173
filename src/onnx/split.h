#pragma once

#include <set>
#include <string>

#include "onnx/import.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// For a source that `parse_model` has passed, and a reader of that source.
SplitModel split_off_weights(Source& source, TensorReader& reader);

/// Those that the tensors of such a source name, whether or not a node uses them.
std::set<std::string> external_locations(Source& source);

}  // namespace ferrule::onnx
