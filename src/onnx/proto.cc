#include "onnx/proto.h"

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "onnx/opsets.h"
#include "onnx/types.h"

namespace ferrule::onnx {
namespace {

using Opsets = std::map<std::string, std::int64_t>;

bool is_default(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& name) {
  return is_default(domain) ? name : format("{}.{}", domain, name);
}

void parse_entry(Message entry, std::map<std::string, std::string>& entries) {
  enum : std::uint8_t { kKey = 1, kValue = 2 };
  std::string key;
  std::string value;
  while (entry.next()) {
    if (entry.field() == kKey) key = entry.text();
    if (entry.field() == kValue) value = entry.text();
  }
  entries[key] = std::move(value);
}

void parse_opset(Message opset, Opsets& opsets) {
  enum : std::uint8_t { kDomain = 1, kVersion = 2 };
  std::string domain;
  std::int64_t version = 0;
  while (opset.next()) {
    if (opset.field() == kDomain) domain = opset.text();
    if (opset.field() == kVersion) version = opset.integer();
  }
  opsets[is_default(domain) ? "" : domain] = version;
}

/// From the field that holds it.
TensorProto parse_sparse_tensor(const Message& parent) {
  enum : std::uint8_t { kValues = 1, kIndices, kDims };
  TensorProto tensor{.extent = parent.bytes(), .sparse_parts = std::vector<TensorProto>(2)};
  for (Message m = parent.message(); m.next();) {
    if (m.field() == kValues) tensor.sparse_parts[0] = parse_tensor(m);
    if (m.field() == kIndices) tensor.sparse_parts[1] = parse_tensor(m);
    if (m.field() == kDims) m.append_to(tensor.shape);
  }
  tensor.name = tensor.sparse_parts[0].name;
  tensor.type = tensor.sparse_parts[0].type;
  return tensor;
}

/// Where a node stands.
struct Scope {
  std::int64_t opset;  ///< That of the default domain.
  std::size_t depth = 0;
};

std::shared_ptr<const GraphProto> parse_body(Message m, Scope scope);

/// From the field that holds it.
AttributeProto parse_attribute(const Message& parent, Scope scope) {
  enum : std::uint8_t {
    kName = 1,
    kFloat,
    kInt,
    kString,
    kTensor,
    kGraph,
    kFloats,
    kInts,
    kStrings
  };
  enum : std::uint8_t { kTypeProto = 14, kType = 20, kReference = 21, kSparse = 22 };
  AttributeProto attribute{.encoded_size = parent.bytes().size};
  float real = 0;
  std::int64_t integer = 0;
  std::string text;
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string> texts;
  std::int64_t type = 0;
  std::uint32_t value_field = 0;
  for (Message m = parent.message(); m.next();) {
    if (m.field() == kName) attribute.name = m.text();
    if (m.field() == kFloat) real = m.real();
    if (m.field() == kInt) integer = m.integer();
    if (m.field() == kString) text = m.text();
    if (m.field() == kTensor) attribute.tensor = std::make_shared<TensorProto>(parse_tensor(m));
    if (m.field() == kSparse)
      attribute.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(m));
    if (m.field() == kGraph) attribute.graph = parse_body(m.message(), scope);
    if (m.field() == kTypeProto)
      attribute.value = static_cast<int64_t>(parse_type(m.message()).type);
    if (m.field() == kFloats) m.append_to(reals);
    if (m.field() == kInts) m.append_to(integers);
    if (m.field() == kStrings) texts.push_back(m.text());
    if (m.field() == kType) type = m.integer();
    if (m.field() == kReference) attribute.reference = m.text();
    if (m.field() >= kFloat && m.field() <= kStrings) value_field = m.field();
  }
  // A writer may leave out a zero or an empty list, and an old one the type. Each of these types
  // has its value in the field whose number is one more.
  if (type > 0 && type < kStrings) value_field = type + 1;
  if (value_field == kFloat) attribute.value = real;
  if (value_field == kInt) attribute.value = integer;
  if (value_field == kString) attribute.value = std::move(text);
  if (value_field == kFloats) attribute.value = std::move(reals);
  if (value_field == kInts) attribute.value = std::move(integers);
  if (value_field == kStrings) attribute.value = std::move(texts);
  return attribute;
}

void parse_node(Message m, Scope scope, std::vector<NodeProto>& nodes) {
  enum : std::uint8_t { kInput = 1, kOutput, kName, kType, kAttribute, kDomain = 7, kOverload };
  if (nodes.size() == kMaxNodes) invalid("it is past the limit of {} nodes", kMaxNodes);
  NodeProto& node = nodes.emplace_back();
  node.opset = scope.opset;
  node.index = nodes.size() - 1;
  std::string domain;
  while (m.next()) {
    if (m.field() == kInput) node.inputs.push_back(m.text());
    if (m.field() == kOutput) node.outputs.push_back(m.text());
    if (m.field() == kName) node.name = m.text();
    if (m.field() == kType) node.type = m.text();
    if (m.field() == kAttribute) node.attributes.push_back(parse_attribute(m, scope));
    if (m.field() == kDomain) domain = m.text();
    if (m.field() == kOverload) node.overload = m.text();
  }
  node.type = qualified(domain, node.type);
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
}

bool is_constant(const NodeProto& node) {
  return node.type == "Constant" && node.outputs.size() == 1;
}

/// A Constant is one more way to write a weight, so of those with one name the last counts.
void drop_redefined_constants(GraphProto& graph) {
  std::unordered_map<std::string, std::size_t> last;
  for (const NodeProto& node : graph.nodes) {
    if (is_constant(node)) last[node.outputs[0]] = node.index;
  }
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    return is_constant(node) && last[node.outputs[0]] != node.index;
  });
  std::erase_if(graph.initializers,
                [&](const TensorProto& weight) { return last.contains(weight.name); });
}

/// Moves the weights among the inputs to `weight_inputs`, each once.
void set_weight_inputs_apart(GraphProto& graph) {
  struct Weight {
    const TensorProto* tensor = nullptr;
    bool is_listed = false;
  };
  std::unordered_map<std::string_view, Weight> weights;
  for (const TensorProto& tensor : graph.initializers) weights[tensor.name] = {&tensor};
  for (const NodeProto& node : graph.nodes) {
    if (is_constant(node)) weights[node.outputs[0]] = {};
  }
  for (TensorInfo& input : std::exchange(graph.inputs, {})) {
    const auto found = weights.find(input.name);
    if (found == weights.end()) {
      graph.inputs.push_back(std::move(input));
      continue;
    }
    auto& [tensor, is_listed] = found->second;
    if (input.type == DataType::Undefined && tensor != nullptr) {
      input.type = tensor->type;
      input.shape.emplace();
      for (const std::int64_t size : tensor->shape) input.shape->push_back({size});
    }
    if (!std::exchange(is_listed, true)) graph.weight_inputs.push_back(std::move(input));
  }
}

/// Some writers give an input's type only among the annotations of the inner values.
void complete_inputs(Source& source, GraphProto& graph) {
  std::unordered_map<std::string, TensorInfo*> untyped;
  for (TensorInfo& input : graph.inputs) {
    if (input.type == DataType::Undefined) untyped[input.name] = &input;
  }
  for (const Extent annotation : graph.annotations) {
    if (untyped.empty()) return;
    TensorInfo info = parse_value_info({source, annotation});
    if (const auto input = untyped.extract(info.name)) *input.mapped() = std::move(info);
  }
}

void parse_graph(Message m, Scope scope, GraphProto& graph) {
  enum : std::uint8_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput, kInner, kSparse = 15 };
  while (m.next()) {
    if (m.field() == kNode) parse_node(m.message(), scope, graph.nodes);
    if (m.field() == kInitializer) graph.initializers.push_back(parse_tensor(m));
    if (m.field() == kInput) {
      const TensorInfo& input = graph.inputs.emplace_back(parse_value_info(m.message()));
      if (scope.depth == 0) graph.denotations[input.name] = parse_denotations(m.message());
    }
    if (m.field() == kOutput) graph.outputs.push_back(parse_value_info(m.message()));
    if (m.field() == kInner) graph.annotations.push_back(m.bytes());
    if (m.field() == kSparse) graph.initializers.push_back(parse_sparse_tensor(m));
  }
}

/// For a graph that has been parsed whole.
void settle_weights(GraphProto& graph) {
  drop_redefined_constants(graph);
  set_weight_inputs_apart(graph);
}

std::shared_ptr<const GraphProto> parse_body(Message m, Scope scope) {
  expect_graph_depth(++scope.depth);
  auto body = std::make_shared<GraphProto>();
  parse_graph(m, scope, *body);
  settle_weights(*body);
  return body;
}

void parse_main_graph(Message m, Scope scope, ModelProto& model) {
  enum : std::uint8_t { kName = 2, kDoc = 10 };
  parse_graph(m, scope, model.graph);
  while (m.next()) {
    if (m.field() == kName) model.info.graph_name = m.text();
    if (m.field() == kDoc) model.info.graph_description = m.text();
  }
}

/// The opsets of a model or a function, which may come after its nodes.
Opsets parse_opsets(Message m, std::uint32_t field) {
  Opsets opsets;
  while (m.next()) {
    if (m.field() == field) parse_opset(m.message(), opsets);
  }
  return opsets;
}

Scope scope_of(const Opsets& opsets, Scope fallback = {kNewestOpset}) {
  const auto found = opsets.find("");
  return found != opsets.end() ? Scope{found->second} : fallback;
}

void parse_function(Message m, Scope outer, Functions& functions) {
  enum : std::uint8_t { kName = 1, kInput = 4, kOutput, kNode = 7, kOpset = 9, kDomain, kDefault };
  constexpr std::uint32_t kOverload = 13;
  const Scope scope = scope_of(parse_opsets(m, kOpset), outer);
  FunctionProto function;
  std::string name;
  std::string domain;
  std::string overload;
  while (m.next()) {
    if (m.field() == kName) name = m.text();
    if (m.field() == kInput) function.inputs.push_back(m.text());
    if (m.field() == kOutput) function.outputs.push_back(m.text());
    if (m.field() == kNode) parse_node(m.message(), scope, function.nodes);
    if (m.field() == kDomain) domain = m.text();
    if (m.field() == kDefault) function.defaults.push_back(parse_attribute(m, scope));
    if (m.field() == kOverload) overload = m.text();
  }
  functions[{qualified(domain, name), overload}] = std::move(function);
}

/// The nodes of a function count once, and the calls to it not at all.
void count_operators(const std::vector<NodeProto>& nodes, ModelProto& model) {
  for_each_node(nodes, [&](const NodeProto& node) {
    if (!model.functions.contains({node.type, node.overload})) ++model.info.operators[node.type];
  });
}

}  // namespace

TensorProto parse_tensor(const Message& parent) {
  enum : std::uint8_t { kDims = 1, kType = 2, kName = 8, kRaw = 9, kExternal = 13, kLocation = 14 };
  TensorProto tensor{.extent = parent.bytes()};
  for (Message m = parent.message(); m.next();) {
    if (m.field() == kDims) m.append_to(tensor.shape);
    if (m.field() == kType) tensor.type = element_type(m.integer());
    if (m.field() == kName) tensor.name = m.text();
    if (m.field() == kRaw) tensor.raw_data = m.bytes();
    if (m.field() == kExternal) parse_entry(m.message(), tensor.external_data);
    if (m.field() == kLocation) tensor.is_external = m.integer() == 1;
  }
  return tensor;
}

void make_inputs(GraphProto& graph, std::span<const TensorInfo> weights) {
  std::unordered_set<std::string_view> names;
  for (const TensorInfo& weight : weights) names.insert(weight.name);
  std::erase_if(graph.initializers,
                [&](const TensorProto& weight) { return names.contains(weight.name); });
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    return is_constant(node) && names.contains(node.outputs[0]);
  });
  graph.inputs.insert(graph.inputs.end(), weights.begin(), weights.end());
}

void expect_graph_depth(std::size_t depth) {
  if (depth > kMaxGraphDepth) invalid("its graphs are nested past the limit of {}", kMaxGraphDepth);
}

void for_each_node(const std::vector<NodeProto>& nodes,
                   const std::function<void(const NodeProto&)>& visit) {
  for (const NodeProto& node : nodes) {
    visit(node);
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) for_each_node(attribute.graph->nodes, visit);
    }
  }
}

ModelProto parse_model(Source& source) {
  enum : std::uint8_t { kIr = 1, kProducer, kProducerVersion, kDomain, kVersion, kDoc, kGraph };
  enum : std::uint8_t { kOpset = 8, kMetadata = 14, kFunction = 25 };
  const Message whole(source, {0, source.size()});
  ModelProto model;
  ModelInfo& info = model.info;
  info.opsets = parse_opsets(whole, kOpset);
  const Scope scope = scope_of(info.opsets);
  bool has_graph = false;
  for (Message m = whole; m.next();) {
    if (m.field() == kIr) info.ir_version = m.integer();
    if (m.field() == kProducer) info.producer_name = m.text();
    if (m.field() == kProducerVersion) info.producer_version = m.text();
    if (m.field() == kDomain) info.domain = m.text();
    if (m.field() == kVersion) info.model_version = m.integer();
    if (m.field() == kDoc) info.description = m.text();
    if (m.field() == kGraph) parse_main_graph(m.message(), scope, model);
    if (m.field() == kMetadata) parse_entry(m.message(), info.metadata);
    if (m.field() == kFunction) parse_function(m.message(), scope, model.functions);
    has_graph = has_graph || m.field() == kGraph;
  }
  if (!has_graph || info.opsets.empty()) {
    invalid("it has no {}: it is truncated, or not an ONNX model", has_graph ? "opset" : "graph");
  }

  complete_inputs(source, model.graph);
  settle_weights(model.graph);
  info.inputs = model.graph.inputs;
  // Earlier versions had to list every weight as an input, which so meant nothing.
  if (info.ir_version >= 4) info.overridable_initializers = model.graph.weight_inputs;
  info.outputs = model.graph.outputs;
  count_operators(model.graph.nodes, model);
  for (const auto& [name, function] : model.functions) count_operators(function.nodes, model);
  return model;
}

}  // namespace ferrule::onnx
