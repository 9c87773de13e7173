#pragma once

#include <functional>
#include <vector>

#include "ferrule/plan.h"
#include "onnx/build_graph.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// Gathers what is wrong with the nodes of a main graph.
struct Problems {
  /// Calls `check`, and notes its error if it has one. `node` is null for a check of no node.
  bool passes(const NodeProto* node, const std::function<void()>& check);

  /// Notes each operator that is not supported, those in the node's bodies too.
  bool knows_operators(const NodeProto& node, const CustomOperators& custom);

  std::vector<BuildProblem> all;
};

}  // namespace ferrule::onnx
