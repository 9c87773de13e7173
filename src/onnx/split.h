#pragma once

#include <map>
#include <set>
#include <string>

#include "onnx/import.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// For a source that `parse_model` has passed, and a reader of that source. The `given` weights
/// take the place of the main graph's, which are then not read.
SplitModel split_off_weights(TensorReader& reader, const std::map<std::string, Tensor>& given);

/// Those that the tensors of such a source name, whether or not a node uses them.
std::set<std::string> external_locations(Source& source);

}  // namespace ferrule::onnx
