#pragma once

#include <vector>

#include "onnx/proto.h"

namespace ferrule::onnx {

/// `nodes`, with the body of the function in place of each call to one. Throws past the limits on
/// depth and size.
std::vector<NodeProto> inline_functions(std::vector<NodeProto> nodes, const Functions& functions);

}  // namespace ferrule::onnx
