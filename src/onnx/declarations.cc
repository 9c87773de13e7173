#include "onnx/declarations.h"

#include <set>
#include <string>

#include "onnx/types.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

std::string shape_message(const Shape& shape) {
  constexpr std::uint32_t kDim = 1;
  constexpr std::uint32_t kValue = 1;
  std::string message;
  for (const std::int64_t size : shape) {
    std::string axis;
    if (size >= 0) append_number(axis, kValue, size);
    append_bytes(message, kDim, axis);
  }
  return message;
}

std::string value_info_message(const TensorInfo& info, const Shape& shape) {
  enum : std::uint8_t { kElementType = 1, kShape };
  enum : std::uint8_t { kName = 1, kType };
  constexpr std::uint32_t kTensorType = 1;
  std::string tensor;
  append_number(tensor, kElementType, static_cast<std::uint64_t>(info.type));
  append_bytes(tensor, kShape, shape_message(shape));
  std::string type;
  append_bytes(type, kTensorType, tensor);
  std::string message;
  append_bytes(message, kName, info.name);
  append_bytes(message, kType, type);
  return message;
}

std::string redeclared_graph(Message m, const InputShapes& shapes, std::set<std::string>& found) {
  enum : std::uint8_t { kInput = 11, kOutput };
  std::string graph;
  while (m.next()) {
    if (m.field() == kInput || m.field() == kOutput) {
      const TensorInfo info = parse_value_info(m.message());
      if (shapes.contains(info.name) && !is_container(info.type)) {
        append_bytes(graph, m.field(), value_info_message(info, shapes.at(info.name)));
        found.insert(info.name);
        continue;
      }
    }
    m.append_field(graph);
  }
  return graph;
}

}  // namespace

Blob with_declared_shapes(const Blob& model, const InputShapes& shapes) {
  constexpr std::uint32_t kGraph = 7;
  Source source(model.bytes());
  std::string copy;
  std::set<std::string> found;
  for (Message m(source, {0, source.size()}); m.next();) {
    if (m.field() == kGraph) {
      append_bytes(copy, kGraph, redeclared_graph(m.message(), shapes, found));
    } else {
      m.append_field(copy);
    }
  }
  for (const auto& [name, shape] : shapes) {
    if (found.contains(name)) continue;
    throw BadOption(format("declared_shapes: no input or output tensor is named \"{}\"", name));
  }
  return Blob::of(std::move(copy));
}

}  // namespace ferrule::onnx
