#include "onnx/proto.h"

#include <string_view>
#include <unordered_set>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"

namespace ferrule::onnx {
namespace {

using Opsets = std::map<std::string, std::int64_t>;

bool is_default(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& name) {
  return is_default(domain) ? name : format("{}.{}", domain, name);
}

/// The message in the first field of this number.
std::optional<Message> find_message(Message message, std::uint32_t field) {
  while (message.next()) {
    if (message.field() == field) return message.message();
  }
  return std::nullopt;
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
TensorProto parse_tensor(const Message& parent) {
  enum : std::uint8_t { kDims = 1, kType = 2, kName = 8, kRaw = 9, kExternal = 13, kLocation = 14 };
  TensorProto tensor{.extent = parent.bytes()};
  for (Message m = parent.message(); m.next();) {
    if (m.field() == kDims) m.append_to(tensor.shape);
    if (m.field() == kType) tensor.type = static_cast<DataType>(m.integer());
    if (m.field() == kName) tensor.name = m.text();
    if (m.field() == kRaw) tensor.raw_data = m.bytes();
    if (m.field() == kExternal) parse_entry(m.message(), tensor.external_data);
    if (m.field() == kLocation) tensor.is_external = m.integer() == 1;
  }
  return tensor;
}

std::string parse_sparse_name(Message sparse) {
  constexpr std::uint32_t kValues = 1;
  while (sparse.next()) {
    if (sparse.field() == kValues) return parse_tensor(sparse).name;
  }
  return {};
}

/// From the field that holds it.
AttributeProto parse_attribute(const Message& parent) {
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
  enum : std::uint8_t { kType = 20, kReference = 21 };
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

void parse_node(Message m, std::vector<NodeProto>& nodes) {
  enum : std::uint8_t { kInput = 1, kOutput, kName, kType, kAttribute, kDomain = 7, kOverload };
  if (nodes.size() == kMaxNodes) invalid("it is past the limit of {} nodes", kMaxNodes);
  NodeProto& node = nodes.emplace_back();
  std::string domain;
  while (m.next()) {
    if (m.field() == kInput) node.inputs.push_back(m.text());
    if (m.field() == kOutput) node.outputs.push_back(m.text());
    if (m.field() == kName) node.name = m.text();
    if (m.field() == kType) node.type = m.text();
    if (m.field() == kAttribute) node.attributes.push_back(parse_attribute(m));
    if (m.field() == kDomain) domain = m.text();
    if (m.field() == kOverload) node.overload = m.text();
  }
  node.type = qualified(domain, node.type);
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
}

Dimension parse_dimension(Message m) {
  enum : std::uint8_t { kValue = 1, kParam = 2 };
  Dimension dimension;
  while (m.next()) {
    // Some exporters write a dynamic axis as -1.
    if (m.field() == kValue && m.integer() >= 0) dimension.size = m.integer();
    if (m.field() == kParam) dimension.name = m.text();
  }
  return dimension;
}

void parse_tensor_type(Message m, TensorInfo& info) {
  enum : std::uint8_t { kElementType = 1, kShape = 2 };
  constexpr std::uint32_t kDim = 1;
  while (m.next()) {
    if (m.field() == kElementType) info.type = static_cast<DataType>(m.integer());
    if (m.field() != kShape) continue;
    std::vector<Dimension>& shape = info.shape.emplace();
    for (Message axes = m.message(); axes.next();) {
      if (axes.field() == kDim) shape.push_back(parse_dimension(axes.message()));
    }
  }
}

/// A value that is not a tensor keeps the type Undefined.
TensorInfo parse_value_info(Message m) {
  enum : std::uint8_t { kName = 1, kType = 2 };
  constexpr std::uint32_t kTensorType = 1;
  TensorInfo info;
  while (m.next()) {
    if (m.field() == kName) info.name = m.text();
    if (m.field() != kType) continue;
    if (const auto type = find_message(m.message(), kTensorType)) parse_tensor_type(*type, info);
  }
  return info;
}

void parse_graph(Message m, ModelProto& model) {
  enum : std::uint8_t { kNode = 1, kName = 2, kInitializer = 5, kDoc = 10, kInput, kOutput };
  constexpr std::uint32_t kSparse = 15;
  while (m.next()) {
    if (m.field() == kNode) parse_node(m.message(), model.nodes);
    if (m.field() == kName) model.info.graph_name = m.text();
    if (m.field() == kInitializer) model.initializers.push_back(parse_tensor(m));
    if (m.field() == kDoc) model.info.graph_description = m.text();
    if (m.field() == kInput) model.info.inputs.push_back(parse_value_info(m.message()));
    if (m.field() == kOutput) model.info.outputs.push_back(parse_value_info(m.message()));
    if (m.field() == kSparse) model.sparse_initializers.push_back(parse_sparse_name(m.message()));
  }
}

/// Gives the nodes that have no opset yet that of the default domain.
void assign_opset(const Opsets& opsets, std::vector<NodeProto>& nodes) {
  const auto found = opsets.find("");
  if (found == opsets.end()) return;
  for (NodeProto& node : nodes) {
    if (node.opset == 0) node.opset = found->second;
  }
}

void parse_function(Message m, Functions& functions) {
  enum : std::uint8_t { kName = 1, kInput = 4, kOutput, kNode = 7, kOpset = 9, kDomain, kDefault };
  constexpr std::uint32_t kOverload = 13;
  FunctionProto function;
  Opsets opsets;
  std::string name;
  std::string domain;
  std::string overload;
  while (m.next()) {
    if (m.field() == kName) name = m.text();
    if (m.field() == kInput) function.inputs.push_back(m.text());
    if (m.field() == kOutput) function.outputs.push_back(m.text());
    if (m.field() == kNode) parse_node(m.message(), function.nodes);
    if (m.field() == kOpset) parse_opset(m.message(), opsets);
    if (m.field() == kDomain) domain = m.text();
    if (m.field() == kDefault) function.defaults.push_back(parse_attribute(m));
    if (m.field() == kOverload) overload = m.text();
  }
  assign_opset(opsets, function.nodes);
  functions[{qualified(domain, name), overload}] = std::move(function);
}

void drop_weights_from_inputs(ModelProto& model) {
  std::unordered_set<std::string_view> weights(model.sparse_initializers.begin(),
                                               model.sparse_initializers.end());
  for (const TensorProto& tensor : model.initializers) weights.insert(tensor.name);
  std::erase_if(model.info.inputs,
                [&](const TensorInfo& input) { return weights.contains(input.name); });
}

/// The nodes of a function count once, and the calls to it not at all.
void count_operators(const std::vector<NodeProto>& nodes, ModelProto& model) {
  for (const NodeProto& node : nodes) {
    if (!model.functions.contains({node.type, node.overload})) ++model.info.operators[node.type];
  }
}

}  // namespace

ModelProto parse_model(Source& source) {
  enum : std::uint8_t { kIr = 1, kProducer, kProducerVersion, kDomain, kVersion, kDoc, kGraph };
  enum : std::uint8_t { kOpset = 8, kMetadata = 14, kFunction = 25 };
  ModelProto model;
  ModelInfo& info = model.info;
  bool has_graph = false;
  for (Message m(source, {0, source.size()}); m.next();) {
    if (m.field() == kIr) info.ir_version = m.integer();
    if (m.field() == kProducer) info.producer_name = m.text();
    if (m.field() == kProducerVersion) info.producer_version = m.text();
    if (m.field() == kDomain) info.domain = m.text();
    if (m.field() == kVersion) info.model_version = m.integer();
    if (m.field() == kDoc) info.description = m.text();
    if (m.field() == kGraph) parse_graph(m.message(), model);
    if (m.field() == kOpset) parse_opset(m.message(), info.opsets);
    if (m.field() == kMetadata) parse_entry(m.message(), info.metadata);
    if (m.field() == kFunction) parse_function(m.message(), model.functions);
    has_graph = has_graph || m.field() == kGraph;
  }
  if (!has_graph || info.opsets.empty()) {
    invalid("it has no {}: it is truncated, or not an ONNX model", has_graph ? "opset" : "graph");
  }

  drop_weights_from_inputs(model);
  assign_opset(info.opsets, model.nodes);
  count_operators(model.nodes, model);
  for (auto& [name, function] : model.functions) {
    assign_opset(info.opsets, function.nodes);
    count_operators(function.nodes, model);
  }
  return model;
}

}  // namespace ferrule::onnx
