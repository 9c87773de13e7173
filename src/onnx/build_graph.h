#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ferrule/plan.h"
#include "graph/graph.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {

/// These are not in the table: they become something else as the graph is built.
inline constexpr auto kImporterOperators = std::to_array({"Constant", "Scatter", "Upsample"});

/// The caller's own operators, and the versions of the domains that a model imports.
struct CustomOperators {
  std::span<const CustomOperator> all = {};
  std::map<std::string, std::int64_t> opsets = {};

  /// Null for any other type.
  const CustomOperator* find(std::string_view type) const;
};

bool is_supported(const std::string& type, const CustomOperators& custom);

/// The graph of a model whose functions have been inlined and whose operators are all supported.
/// It reads only the weights that the nodes name.
Graph build_graph(const GraphProto& proto, TensorReader& reader, const CustomOperators& custom);

/// Goes on where `build_graph` would throw. A node that reads from one with a problem has inputs of
/// unknown types and shapes, so only its operator and its attributes are checked.
std::vector<BuildProblem> problems_in(const GraphProto& proto, TensorReader& reader,
                                      const CustomOperators& custom);

}  // namespace ferrule::onnx
