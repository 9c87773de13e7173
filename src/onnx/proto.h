#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/model_info.h"
#include "onnx/wire.h"
#include "ops/attributes.h"

// The parts of onnx.proto that ferrule reads. Annotations on inner values are often stale, so
// the graph infers its own, and they serve only for the types that a custom operator gives.
namespace ferrule::onnx {

/// A tensor whose elements have not been read.
struct TensorProto {
  std::string name;
  DataType type = DataType::Undefined;
  Shape shape;
  Extent extent;  ///< The whole message.
  std::optional<Extent> raw_data;
  bool is_external = false;
  std::map<std::string, std::string> external_data;

  /// A sparse tensor has two: the elements that are not zero, and where they lie.
  std::vector<TensorProto> sparse_parts;
};

struct GraphProto;

/// It has a value, a tensor, a graph or a reference, or none if it is a list of tensors or
/// graphs. A type is given as the integer of its DataType.
struct AttributeProto {
  std::string name;
  std::optional<ops::Attribute> value;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
  std::string reference;  ///< In a function, the attribute of the call that it stands for.
  std::uint64_t encoded_size = 0;
};

struct NodeProto {
  std::string name;  ///< That of its first output, if the model gives none.
  std::string type;  ///< Outside the default domain it is qualified, as in "com.example.Gelu".
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
  std::int64_t opset = 0;  ///< That of the default domain where the node stands.
  std::size_t index = 0;   ///< Its place in its graph; once inlined, that of the call.
  bool is_added = false;   ///< By inlining. No custom operator takes its place.
};

struct GraphProto {
  std::vector<TensorInfo> inputs;  ///< Without those that are weights.
  std::vector<TensorInfo> outputs;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<TensorInfo> weight_inputs;  ///< The listed inputs that are weights or Constants.
  std::size_t height = 1;  ///< Of the nest of graphs that it heads, for one that inlining has made.

  std::vector<Extent> annotations = {};  ///< Those of its inner values, unread.
  std::map<std::string, std::vector<std::string>> denotations = {};  ///< Of its inputs' axes.
};

struct FunctionProto {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
};

/// By qualified name and overload.
using Functions = std::map<std::pair<std::string, std::string>, FunctionProto>;

struct ModelProto {
  ModelInfo info;
  GraphProto graph;
  Functions functions;
};

/// From the field that holds it.
TensorProto parse_tensor(const Message& parent);

/// Makes some of the `weight_inputs` true inputs, in that order and behind the others.
void make_inputs(GraphProto& graph, std::span<const TensorInfo> weights);

/// Throws past the limit on how deep bodies are nested.
void expect_graph_depth(std::size_t depth);

/// Calls `visit` for each node, and for those in its bodies.
void for_each_node(const std::vector<NodeProto>& nodes,
                   const std::function<void(const NodeProto&)>& visit);

/// Throws InvalidArgument unless `source` holds a whole model.
ModelProto parse_model(Source& source);

}  // namespace ferrule::onnx
