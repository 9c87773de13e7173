#include "onnx/functions.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"

namespace ferrule::onnx {
namespace {

/// What each copy of an attribute takes. All calls share the tensor of a Constant.
std::size_t size_of_value(const NodeProto& node, const AttributeProto& attribute) {
  const bool is_shared = attribute.graph || (attribute.tensor && node.type == "Constant");
  return is_shared ? 0 : attribute.encoded_size;
}

/// Counts what inlining allocates, before it does.
class Budget {
 public:
  void spend(std::size_t bytes) {
    spent_ += bytes;
    if (spent_ <= kMaxInlinedBytes) return;
    invalid("its functions are past the limit of {} MiB once inlined", kMaxInlinedBytes >> 20);
  }

 private:
  std::size_t spent_ = 0;
};

std::size_t size_of_declaration(const TensorProto& weight) {
  std::size_t bytes =
      sizeof(weight) + weight.name.size() + (sizeof(std::int64_t) * weight.shape.size());
  for (const auto& entry : weight.external_data) {
    bytes += sizeof(entry) + entry.first.size() + entry.second.size();
  }
  for (const TensorProto& part : weight.sparse_parts) bytes += size_of_declaration(part);
  return bytes;
}

/// The memory that a copy of a graph takes, short of its nodes and its weights' elements.
std::size_t size_of_declarations(const GraphProto& graph) {
  std::size_t bytes = sizeof(graph);
  for (const auto* list : {&graph.inputs, &graph.outputs}) {
    for (const TensorInfo& info : *list) {
      bytes += sizeof(info) + info.name.size();
      if (!info.shape) continue;
      for (const Dimension& axis : *info.shape) bytes += sizeof(axis) + axis.name.size();
    }
  }
  for (const TensorProto& weight : graph.initializers) bytes += size_of_declaration(weight);
  return bytes;
}

/// One call of a function: what its formal names stand for.
class Call {
 public:
  Call(const NodeProto& call, const FunctionProto& function, std::size_t number, Budget& budget)
      : call_(call), function_(function), number_(number), budget_(budget) {
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      invalid("node \"{}\" has more inputs or outputs than the function {}", call.name, call.type);
    }
    budget.spend(sizeof(std::string) * (function.inputs.size() + function.defaults.size()));
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      arguments_[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : std::string_view();
    }
    for (const AttributeProto& value : function.defaults) attributes_[value.name] = &value;
    for (const AttributeProto& value : call.attributes) attributes_[value.name] = &value;
  }

  std::vector<NodeProto> body() {
    std::vector<NodeProto> nodes;
    for (const NodeProto& node : function_.nodes) nodes.push_back(instantiate(node));
    // By way of Identity, since a function may return an input, or one value twice.
    for (std::size_t i = 0; i < call_.outputs.size(); ++i) {
      if (call_.outputs[i].empty()) continue;
      NodeProto identity{
          .type = "Identity", .inputs = {function_.outputs[i]}, .opset = 1, .is_added = true};
      nodes.emplace_back(instantiate(identity)).outputs = {call_.outputs[i]};
    }
    return nodes;
  }

 private:
  std::string rename(const std::string& name) {
    const auto argument = arguments_.find(name);
    std::string renamed = argument != arguments_.end() ? std::string(argument->second)
                          : name.empty()               ? name
                                                       : format("{}#call{}", name, number_);
    budget_.spend(sizeof(std::string) + renamed.size());
    return renamed;
  }

  NodeProto instantiate(const NodeProto& node) {
    NodeProto copy{.name = format("{}/{}", call_.name, node.name),
                   .type = node.type,
                   .overload = node.overload,
                   .opset = node.opset,
                   .is_added = node.is_added};
    budget_.spend(sizeof(NodeProto) + copy.name.size() + copy.type.size() + copy.overload.size());
    for (const std::string& name : node.inputs) copy.inputs.push_back(rename(name));
    for (const std::string& name : node.outputs) copy.outputs.push_back(rename(name));
    for (const AttributeProto& attribute : node.attributes) {
      const AttributeProto* value = &attribute;
      if (!attribute.reference.empty()) value = attributes_[attribute.reference];
      budget_.spend(sizeof(AttributeProto) + attribute.name.size());
      if (value == nullptr) continue;
      budget_.spend(size_of_value(node, *value));
      copy.attributes.emplace_back(*value).name = attribute.name;
      // A graph that the call brings already has the caller's names.
      if (value->graph && !is_brought(value))
        copy.attributes.back().graph = instantiate(*value->graph);
    }
    return copy;
  }

  bool is_brought(const AttributeProto* value) const {
    return std::ranges::any_of(call_.attributes,
                               [&](const AttributeProto& given) { return &given == value; });
  }

  std::shared_ptr<const GraphProto> instantiate(const GraphProto& body) {
    expect_graph_depth(++depth_);  // A default may refer to itself.
    budget_.spend(size_of_declarations(body));
    GraphProto copy{body.inputs, body.outputs, {}, body.initializers};
    for (TensorInfo& input : copy.inputs) input.name = rename(input.name);
    for (TensorInfo& output : copy.outputs) output.name = rename(output.name);
    for (TensorProto& weight : copy.initializers) weight.name = rename(weight.name);
    for (const NodeProto& node : body.nodes) copy.nodes.push_back(instantiate(node));
    for (const NodeProto& node : copy.nodes) {
      for (const AttributeProto& inner : node.attributes) {
        if (inner.graph) copy.height = std::max(copy.height, inner.graph->height + 1);
      }
    }
    expect_graph_depth(copy.height);
    --depth_;
    return std::make_shared<GraphProto>(std::move(copy));
  }

  const NodeProto& call_;
  const FunctionProto& function_;
  std::size_t number_;
  std::size_t depth_ = 0;
  Budget& budget_;
  std::unordered_map<std::string_view, std::string_view> arguments_;
  std::unordered_map<std::string_view, const AttributeProto*> attributes_;
};

/// The memory that a copy of a graph takes. All copies share its weights.
std::size_t size_without_bodies(const GraphProto& graph) {
  std::size_t bytes = size_of_declarations(graph);
  for (const NodeProto& node : graph.nodes) {
    bytes += sizeof(node) + node.name.size() + node.type.size() + node.overload.size();
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) bytes += sizeof(std::string) + name.size();
    }
    for (const AttributeProto& attribute : node.attributes) {
      bytes += sizeof(attribute) + size_of_value(node, attribute);
    }
  }
  return bytes;
}

/// A list of nodes, and how far inlining has come in it.
struct Frame {
  std::vector<NodeProto> nodes;
  std::size_t next = 0;
};

class FunctionInliner {
 public:
  explicit FunctionInliner(const Functions& functions) : functions_(functions) {}

  /// The nodes lie in a graph nested so deep, which stands within so many calls.
  std::vector<NodeProto> expand(std::vector<NodeProto> nodes, std::size_t graph_depth,
                                std::size_t call_depth) {
    expect_graph_depth(graph_depth);
    std::vector<NodeProto> result;
    std::vector<Frame> stack;
    stack.push_back({std::move(nodes)});
    while (!stack.empty()) {
      Frame& frame = stack.back();
      if (frame.next == frame.nodes.size()) {
        stack.pop_back();
        continue;
      }
      NodeProto& node = frame.nodes[frame.next++];
      const std::size_t calls_open = call_depth + stack.size() - 1;
      const auto function = functions_.find({node.type, node.overload});
      if (function == functions_.end()) {
        node.index = stack[0].nodes[stack[0].next - 1].index;
        expand_bodies(result.emplace_back(std::move(node)), graph_depth, calls_open);
      } else if (calls_open >= kMaxFunctionDepth) {
        invalid("the function {} calls itself, or is nested past the limit of {} levels", node.type,
                kMaxFunctionDepth);
      } else {
        stack.push_back({Call(node, function->second, ++calls_, budget_).body()});
      }
    }
    return result;
  }

 private:
  void expand_bodies(NodeProto& node, std::size_t graph_depth, std::size_t call_depth) {
    for (AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      GraphProto body = *attribute.graph;
      if (call_depth > 0) budget_.spend(size_without_bodies(body));
      body.nodes = expand(std::move(body.nodes), graph_depth + 1, call_depth);
      attribute.graph = std::make_shared<GraphProto>(std::move(body));
    }
  }

  const Functions& functions_;
  Budget budget_;
  std::size_t calls_ = 0;
};

}  // namespace

std::vector<NodeProto> inline_functions(std::vector<NodeProto> nodes, const Functions& functions) {
  if (functions.empty()) return nodes;
  return FunctionInliner(functions).expand(std::move(nodes), 0, 0);
}

}  // namespace ferrule::onnx
