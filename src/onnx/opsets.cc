#include "onnx/opsets.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "graph/evaluate.h"
#include "onnx/old_operators.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// An attribute that later became an input.
struct Moved {
  const char* type;
  const char* attribute;
  std::size_t input;
  std::int64_t since;
};

constexpr auto kMoved = std::to_array<Moved>({
    {"Clip", "min", 1, 11},
    {"Clip", "max", 2, 11},
    {"Dropout", "ratio", 1, 12},
    {"Pad", "pads", 1, 11},
    {"Pad", "value", 2, 11},
    {"ReduceL1", "axes", 1, 18},
    {"ReduceL2", "axes", 1, 18},
    {"ReduceLogSum", "axes", 1, 18},
    {"ReduceLogSumExp", "axes", 1, 18},
    {"ReduceMax", "axes", 1, 18},
    {"ReduceMean", "axes", 1, 18},
    {"ReduceMin", "axes", 1, 18},
    {"ReduceProd", "axes", 1, 18},
    {"ReduceSum", "axes", 1, 13},
    {"ReduceSumSquare", "axes", 1, 18},
    {"Reshape", "shape", 1, 5},
    {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},
    {"Slice", "axes", 3, 10},
    {"Split", "split", 1, 13},
    {"Squeeze", "axes", 1, 13},
    {"TopK", "k", 1, 10},
    {"Unsqueeze", "axes", 1, 13},
    {"Upsample", "scales", 1, 9},
});

OpPtr make(std::string_view type, ops::Attributes attributes = {}) {
  attributes.opset = kNewestOpset;
  return ops::find_operator(type)(attributes);
}

/// A lone float takes the type of the node's first input.
Tensor as_input(const ops::Attribute& attribute, DataType first_input) {
  if (const auto* values = std::get_if<std::vector<int64_t>>(&attribute)) {
    return Tensor::from({std::ssize(*values)}, *values);
  }
  if (const auto* values = std::get_if<std::vector<float>>(&attribute)) {
    return Tensor::from({std::ssize(*values)}, *values);
  }
  if (const auto* value = std::get_if<int64_t>(&attribute)) {
    return Tensor::from<int64_t>({1}, {*value});
  }
  const auto* value = std::get_if<float>(&attribute);
  if (value == nullptr) invalid("expected numbers");
  const OpPtr cast = make("Cast", {{{"to", static_cast<int64_t>(first_input)}}});
  return evaluate(*cast, {Tensor::from<float>({}, {*value})})[0];
}

void move_to_input(const Moved& moved, Draft& node, Graph& graph) {
  const auto found = node.attributes.values.find(moved.attribute);
  if (found == node.attributes.values.end()) return;
  if (node.attributes.opset >= moved.since) {
    invalid("\"{}\" is an input since opset {}, and the node has it as an attribute at opset {}",
            moved.attribute, moved.since, node.attributes.opset);
  }
  if (node.inputs.empty() || node.inputs[0] == nullptr) invalid("input 0 is missing");
  Tensor tensor = in_context([&] { return format("attribute \"{}\"", moved.attribute); },
                             [&] { return as_input(found->second, node.inputs[0]->type); });
  node.attributes.values.erase(found);
  // An empty list of axes or sizes meant the same as none.
  if (tensor.size() == 0 && (node.type == "Squeeze" || node.type == "Split")) return;
  node.inputs.resize(std::max(node.inputs.size(), moved.input + 1));
  node.inputs[moved.input] = graph.add_constant(std::move(tensor));
}

/// Upsample and Resize-10 take (x, scales) and have asymmetric coordinates.
void make_resize_current(Draft& node) {
  if (node.inputs.size() != 2 || std::ranges::count(node.inputs, nullptr) != 0) {
    invalid("expected two inputs, the tensor and the scales");
  }
  Value* x = node.inputs[0];
  Value* scales = node.inputs[1];
  auto& attributes = node.attributes.values;
  std::string mode = node.attributes.get<std::string>("mode", "nearest");
  if (mode == "bilinear") mode = "linear";
  attributes["mode"] = mode;
  attributes["coordinate_transformation_mode"] = "asymmetric";
  attributes["nearest_mode"] = node.type == "Resize" ? "" : "floor";
  node.type = "Resize";
  node.attributes.opset = 11;
  node.inputs = {x, nullptr, scales};
}

}  // namespace

void make_current(Draft& node, Graph& graph) {
  const std::int64_t opset = node.attributes.opset;
  if (opset <= 0) invalid("the model imports no valid opset for the default domain");
  if (opset < 7) make_like_opset_7(node, graph);
  if (!node.attributes.values.empty()) {
    for (const Moved& moved : kMoved) {
      if (node.type == moved.type) move_to_input(moved, node, graph);
    }
  }
  if (node.type == "Scatter") node.type = "ScatterElements";
  if (node.type == "Upsample" || (node.type == "Resize" && opset < 11)) {
    make_resize_current(node);
  }
}

}  // namespace ferrule::onnx
