// A built-in operator that a custom kernel calls. It runs as a model of one node.
#include "ort/built_in_operators.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "ferrule/ferrule.h"
#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

using Writer = protozero::pbf_writer;

size_t count_of(Text what, int count) {
  if (count < 0) invalid("expected 0 or more ", what, ", got ", count);
  return static_cast<size_t>(count);
}

/// Those of the operator's inputs, where Undefined omits one. Their shapes are open.
std::string model_of(const OrtOp& op, std::span<const DataType> types) {
  enum : std::uint8_t { kIrVersion = 1, kGraph = 7, kOpset };         // Of a model.
  enum : std::uint8_t { kNode = 1, kGraphInput = 11, kGraphOutput };  // Of a graph.
  enum : std::uint8_t { kInput = 1, kOutput, kName, kType, kAttribute, kDomain = 7 };  // Of a node.
  std::string node_bytes;
  std::string graph_bytes;
  Writer node(node_bytes);
  Writer graph(graph_bytes);
  node.add_string(kName, op.type);
  node.add_string(kType, op.type);
  node.add_string(kDomain, op.domain);
  for (const OrtOpAttr& attribute : op.attributes) node.add_message(kAttribute, attribute.encoded);
  for (size_t i = 0; i < types.size(); ++i) {
    const bool is_given = types[i] != DataType::Undefined;
    node.add_string(kInput, is_given ? joined("input ", i) : "");
    if (!is_given) continue;
    Writer input(graph, kGraphInput);
    input.add_string(1, joined("input ", i));
    Writer type(input, 2);
    Writer(type, 1).add_int32(1, static_cast<int>(types[i]));
  }
  for (size_t i = 0; i < op.outputs; ++i) {
    node.add_string(kOutput, joined("output ", i));
    Writer(graph, kGraphOutput).add_string(1, joined("output ", i));
  }
  graph.add_message(kNode, node_bytes);

  std::string bytes;
  Writer model(bytes);
  model.add_int64(kIrVersion, 8);
  model.add_message(kGraph, graph_bytes);
  {
    Writer opset(model, kOpset);
    opset.add_string(1, op.domain);
    opset.add_int64(2, op.version);
  }
  return bytes;
}

Session session_for(const OrtOp& op, const std::vector<DataType>& types) {
  const std::scoped_lock lock(op.mutex);
  if (const auto found = op.sessions.find(types); found != op.sessions.end()) return found->second;
  const std::string model = model_of(op, types);
  const Session session(std::as_bytes(std::span(model)), {.threads = 1});
  return op.sessions.emplace(types, session).first->second;
}

}  // namespace

void CreateOpAttr(Text name, const void* data, int length, AttributeKind kind, OrtOpAttr*& out) {
  enum : std::uint8_t {
    kName = 1,
    kFloat,
    kInt,
    kString,
    kFloats = 7,
    kInts,
    kStrings,
    kType = 20
  };
  using enum AttributeKind;
  const size_t count = kind == Int || kind == Float ? 1 : count_of("elements", length);
  auto attribute = std::make_unique<OrtOpAttr>();
  Writer writer(attribute->encoded);
  writer.add_string(kName, name.data(), name.size());
  std::uint8_t field = 0;
  if (kind == Int || kind == Ints) {
    field = kind == Int ? kInt : kInts;
    for (const int64_t each : array_of("integers", static_cast<const int64_t*>(data), count))
      writer.add_int64(field, each);
  } else if (kind == Float || kind == Floats) {
    field = kind == Float ? kFloat : kFloats;
    for (const float each : array_of("floats", static_cast<const float*>(data), count))
      writer.add_float(field, each);
  } else if (kind == String) {
    field = kString;
    const std::span text = array_of("bytes", static_cast<const char*>(data), count);
    writer.add_string(field, std::string(text.begin(), text.end()));
  } else if (kind == Strings) {
    field = kStrings;
    for (const char* each : pointers_to("strings", static_cast<Names>(data), count))
      writer.add_string(field, each);
  } else {
    unsupported("attribute \"", name, "\": expected numbers or strings");
  }
  writer.add_int32(kType, field - 1);  // So ONNX numbers them.
  out = attribute.release();
}

/// The types of the inputs settle all that the constraints could say.
void CreateOp(const OrtKernelInfo& /*info*/, Text type, Text domain, int version,
              const char** /*constraints*/, const ElementType* /*types*/, int /*constraint_count*/,
              const OrtOpAttr* const* attributes, int attribute_count, int inputs, int outputs,
              OrtOp*& out) {
  const std::string qualified = qualified_type(domain, type);
  if (!std::ranges::binary_search(supported_operators(), qualified)) {
    unsupported("there is no built-in operator ", qualified);
  }
  const std::span given =
      pointers_to("attributes", attributes, count_of("attributes", attribute_count));
  std::vector<OrtOpAttr> copies;
  for (const OrtOpAttr* attribute : given) copies.push_back(*attribute);
  out = new OrtOp{std::string(type),          std::string(domain),          version,
                  count_of("inputs", inputs), count_of("outputs", outputs), std::move(copies)};
}

void InvokeOp(const OrtKernelContext& /*context*/, const OrtOp& op, Values inputs, int input_count,
              OrtValue* const* outputs, int output_count) {
  if (std::cmp_not_equal(input_count, op.inputs) || std::cmp_not_equal(output_count, op.outputs)) {
    invalid(op.type, " was made for ", op.inputs, " inputs and ", op.outputs, " outputs, and got ",
            input_count, " and ", output_count);
  }
  array_of("outputs", outputs, op.outputs);
  std::vector<DataType> types;
  Feeds feeds;
  for (const OrtValue* input : array_of("inputs", inputs, op.inputs)) {
    if (input != nullptr) feeds[joined("input ", types.size())] = to_tensor(expect_tensor(*input));
    types.push_back(input != nullptr ? input->type : DataType::Undefined);
  }
  const std::vector<Tensor> results = session_for(op, types).run(feeds);
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i] != nullptr) overwrite(*outputs[i], results[i], joined("output ", i));
  }
}

}  // namespace ferrule::ort
