#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/model_info.h"
#include "graph/graph.h"
#include "ops/attributes.h"

namespace ferrule::onnx {

/// The newest versions whose changes are known here.
inline constexpr std::int64_t kNewestOpset = 29;
inline constexpr std::int64_t kNewestIrVersion = 14;

/// A node whose inputs have been looked up, and which is not yet in the graph.
struct Draft {
  std::string name;
  std::string type;
  ops::Attributes attributes;
  std::vector<Value*> inputs;
  std::size_t outputs = 1;  ///< Up to the last that has a name.

  /// What the graphs in its attributes declare, by attribute.
  std::map<std::string, std::vector<TensorInfo>> declared_inputs = {}, declared_outputs = {};

  /// Adds the nodes of the graph in an attribute, applied to a value, and returns its one output.
  /// Without such an attribute it returns the value.
  std::function<Value*(std::string_view attribute, Value* x)> apply_body = {};
};

/// Gives a node the type and the inputs that the newest opset would. It may add constants, and
/// nodes that come before this one, to `graph`.
void make_current(Draft& node, Graph& graph);

}  // namespace ferrule::onnx
