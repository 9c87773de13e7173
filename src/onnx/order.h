#pragma once

#include <vector>

#include "onnx/proto.h"

namespace ferrule::onnx {

/// The nodes, each after those that it reads from, and otherwise as they were. Throws for a cycle.
std::vector<NodeProto*> running_order(std::vector<NodeProto>& nodes);

}  // namespace ferrule::onnx
