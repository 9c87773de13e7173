#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::testing {

/// The bytes of one protobuf message, a field at a time. The numbers are those of onnx.proto.
class Proto {
 public:
  Proto& add(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(field, value);
    return *this;
  }
  Proto& add(std::uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes_).add_string(field, value);
    return *this;
  }
  Proto& add(std::uint32_t field, const Proto& message) { return add(field, message.bytes_); }
  Proto& add_float(std::uint32_t field, float value) {
    protozero::pbf_writer(bytes_).add_float(field, value);
    return *this;
  }
  template <class T>
  Proto& add_each(std::uint32_t field, const std::vector<T>& values) {
    for (const T& value : values) add(field, value);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// A TensorProto that still lacks its elements.
inline Proto tensor_header(const std::string& name, DataType type, const Shape& shape) {
  return Proto().add_each(1, shape).add(2, static_cast<std::int64_t>(type)).add(8, name);
}

inline Proto tensor_proto(const std::string& name, const Tensor& tensor) {
  const std::string raw(reinterpret_cast<const char*>(tensor.bytes().data()),
                        tensor.bytes().size());
  return tensor_header(name, tensor.type(), tensor.shape()).add(9, raw);
}

/// An AttributeProto, such as `{"axis", 1}`, `{"alpha", 0.1F}` or `{"pads", Shape{1, 1}}`.
struct Attribute : Proto {
  Attribute(const std::string& name, std::int64_t value) { start(name, 2).add(3, value); }
  Attribute(const std::string& name, int value) : Attribute(name, std::int64_t{value}) {}
  Attribute(const std::string& name, float value) { start(name, 1).add_float(2, value); }
  Attribute(const std::string& name, const std::string& value) { start(name, 3).add(4, value); }
  Attribute(const std::string& name, const Shape& values) { start(name, 7).add_each(8, values); }
  Attribute(const std::string& name, const std::vector<float>& values) {
    start(name, 6);
    for (const float value : values) add_float(7, value);
  }
  Attribute(const std::string& name, const Proto& graph) { start(name, 5).add(6, graph); }
  Attribute(const std::string& name, const Tensor& value) {
    start(name, 4).add(5, tensor_proto("", value));
  }

 private:
  Proto& start(const std::string& name, std::int64_t type) { return add(1, name).add(20, type); }
};

using Names = std::vector<std::string>;

inline Proto node_proto(const std::string& type, const Names& inputs, const Names& outputs,
                        const std::vector<Attribute>& attributes = {}) {
  return Proto().add_each(1, inputs).add_each(2, outputs).add(4, type).add_each(5, attributes);
}

/// Writes an ONNX model. Values are known by their names, which most methods return:
///
///     ModelBuilder model;
///     const auto x = model.input("x", DataType::Float32, {"batch", 3});
///     model.output(model.node("Softmax", {x}, {{"axis", 1}}));
///     Session session(model.bytes());
class ModelBuilder {
 public:
  /// A size, or the name of a dynamic axis.
  using Axis = std::variant<std::int64_t, std::string>;

  explicit ModelBuilder(std::int64_t opset = 18, std::int64_t ir_version = 8)
      : opset_(opset), ir_version_(ir_version) {}

  std::string input(const std::string& name, DataType type, const std::vector<Axis>& shape) {
    graph.add(11, value_info(name, type, shape));
    return name;
  }

  /// An input of the type and shape of `example`.
  std::string input(const std::string& name, const Tensor& example) {
    return input(name, example.type(), {example.shape().begin(), example.shape().end()});
  }

  std::string constant(const Tensor& tensor, std::string name = {}) {
    if (name.empty()) name = fresh_name();
    graph.add(5, tensor_proto(name, tensor));
    return name;
  }
  std::string scalar(float value) { return constant(Tensor::from<float>({}, {value})); }
  std::string integers(const Shape& values) {
    return constant(Tensor::from({std::ssize(values)}, values));
  }

  /// A node with one output. An empty name omits an input.
  std::string node(const std::string& type, const Names& inputs,
                   const std::vector<Attribute>& attributes = {}) {
    std::string output = fresh_name();
    named_node(type, inputs, {output}, attributes);
    return output;
  }

  /// A node whose outputs the caller names. The node takes the name of the first.
  void named_node(const std::string& type, const Names& inputs, const Names& outputs,
                  const std::vector<Attribute>& attributes = {}) {
    graph.add(1, node_proto(type, inputs, outputs, attributes).add(3, outputs.at(0)));
  }

  void output(const std::string& name, DataType type = DataType::Float32,
              const std::optional<std::vector<Axis>>& shape = {}) {
    graph.add(12, value_info(name, type, shape));
  }

  std::vector<std::byte> bytes() const {
    const Proto header = Proto().add(1, ir_version_).add(7, graph).add(8, Proto().add(2, opset_));
    const std::string text = header.bytes() + model.bytes();
    const auto view = std::as_bytes(std::span(text));
    return {view.begin(), view.end()};
  }

  static Proto value_info(const std::string& name, DataType type,
                          const std::optional<std::vector<Axis>>& shape) {
    Proto tensor = Proto().add(1, static_cast<std::int64_t>(type));
    if (shape) {
      Proto axes;
      for (const Axis& axis : *shape) {
        axes.add(1, axis.index() == 0 ? Proto().add(1, std::get<0>(axis))
                                      : Proto().add(2, std::get<1>(axis)));
      }
      tensor.add(2, axes);
    }
    return Proto().add(1, name).add(2, Proto().add(1, tensor));
  }

  /// An empty graph for an attribute, whose fresh names are not those of this one.
  ModelBuilder body() {
    ModelBuilder inner;
    inner.prefix_ = fresh_name() + "/";
    return inner;
  }

  /// The GraphProto and the rest of the ModelProto, for the fields that have no method.
  Proto graph;
  Proto model;

 private:
  std::string fresh_name() { return prefix_ + std::to_string(names_++); }

  std::int64_t opset_;
  std::int64_t ir_version_;
  std::string prefix_ = "v";
  int names_ = 0;
};

}  // namespace ferrule::testing
