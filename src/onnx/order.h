#pragma once

#include <string_view>
#include <vector>

#include "onnx/proto.h"

namespace ferrule::onnx {

/// The names that a node's bodies read from around it, each once. They lie in the node.
std::vector<std::string_view> captured_names(const NodeProto& node);

/// The nodes, each after those that it reads from, and otherwise as they were. Throws for a cycle.
std::vector<const NodeProto*> running_order(const std::vector<NodeProto>& nodes);

}  // namespace ferrule::onnx
