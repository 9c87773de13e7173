#pragma once

#include <array>
#include <string>
#include <vector>

#include "ferrule/plan.h"
#include "graph/graph.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// These are not in the table: they become something else as the graph is built.
inline constexpr auto kImporterOperators = std::to_array({"Constant", "Scatter", "Upsample"});

bool is_supported(const std::string& type);

/// The graph of a model whose functions have been inlined and whose operators are all supported.
/// It reads only the weights that the nodes name.
Graph build_graph(const GraphProto& proto, TensorReader& reader);

/// Goes on where `build_graph` would throw. A node that reads from one with a problem has inputs of
/// unknown types and shapes, so only its operator and its attributes are checked.
std::vector<BuildProblem> problems_in(const GraphProto& proto, TensorReader& reader);

}  // namespace ferrule::onnx
