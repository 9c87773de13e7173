// Each function copies a table of the .ort schema to a message of onnx.proto. A Field pairs the
// numbers that a field has in the two.
#include "ort/ort_format.h"

#include <fstream>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "ort/flatbuffer.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

constexpr Text kOrtIdentifier = "ORTM";
constexpr size_t kOrtHeaderSize = 8;

/// Of graphs in nodes and types in types, which are read by recursion.
constexpr int kDeepestNesting = 32;

struct Field {
  int ort;
  uint32_t onnx;
};

/// A protobuf message that is made from a table.
class Message {
 public:
  explicit Message(const FlatTable& table) : table_(table) {}

  Message& add(uint32_t field, Text bytes) {
    protozero::pbf_writer(bytes_).add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }
  Message& add(uint32_t field, const Message& message) { return add(field, message.bytes_); }
  Message& add_integer(uint32_t field, int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(field, value);
    return *this;
  }

  /// Strings, or vectors of bytes.
  Message& text(std::initializer_list<Field> fields) {
    for (const Field field : fields) {
      if (const Text bytes = table_.bytes(field.ort); !bytes.empty()) add(field.onnx, bytes);
    }
    return *this;
  }
  Message& texts(Field field) {
    for (const Text text : table_.texts(field.ort)) add(field.onnx, text);
    return *this;
  }
  template <class T>
  Message& integer(Field field) {
    return add_integer(field.onnx, table_.number<T>(field.ort));
  }
  Message& integers(Field field) {
    for (const int64_t value : table_.numbers<int64_t>(field.ort)) add_integer(field.onnx, value);
    return *this;
  }
  Message& real(Field field) {
    protozero::pbf_writer(bytes_).add_float(field.onnx, table_.number<float>(field.ort));
    return *this;
  }

  std::string take() { return std::move(bytes_); }

 private:
  FlatTable table_;
  std::string bytes_;
};

[[noreturn]] void damaged(Text cause) {
  throw Error(ErrorCode::InvalidModel, joined("the .ort model is damaged: ", cause));
}

FlatTable required(const FlatTable& table, int field, Text what) {
  const std::optional<FlatTable> found = table.table(field);
  if (!found) damaged(joined("it lacks ", what));
  return *found;
}

int deeper(int depth) {
  if (depth >= kDeepestNesting) damaged(joined("it nests more than ", kDeepestNesting, " deep"));
  return depth + 1;
}

Message shape_message(const FlatTable& shape) {
  enum Kind : int8_t { kSize = 1, kName = 2 };
  Message message(shape);
  for (const FlatTable& axis : shape.tables(0)) {
    const std::optional<FlatTable> value = axis.table(0);
    const int8_t kind = value ? value->number<int8_t>(0) : 0;
    Message dimension(value.value_or(axis));
    if (kind == kSize) dimension.integer<int64_t>({1, 1});
    if (kind == kName) dimension.text({{2, 2}});
    message.add(1, dimension);
  }
  return message;
}

Message type_message(const FlatTable& type, int depth) {
  enum Kind : uint8_t { kTensor = 1, kSequence = 2, kMap = 3 };
  const FlatTable detail = required(type, 2, "a type");
  const auto item = [&](int field) {
    return type_message(required(detail, field, "the type of a container's items"), deeper(depth));
  };
  Message inner(detail);
  switch (type.number<uint8_t>(1)) {
    case kTensor:
      inner.integer<int32_t>({0, 1});
      if (const auto shape = detail.table(1)) inner.add(2, shape_message(*shape));
      return Message(type).add(1, inner);
    case kSequence:
      return Message(type).add(4, inner.add(1, item(0)));
    case kMap:
      return Message(type).add(5, inner.integer<int32_t>({0, 1}).add(2, item(1)));
    default:
      damaged("a type is of no known kind");
  }
}

Message tensor_message(const FlatTable& tensor) {
  if (tensor.number<int64_t>(6, -1) >= 0) {
    unsupported("the .ort model keeps \"", tensor.bytes(0), "\" in another file; use the .onnx");
  }
  Message message(tensor);
  message.text({{0, 8}, {4, 9}}).integers({2, 1}).integer<int32_t>({3, 2}).texts({5, 6});
  return message;
}

Message graph_message(const FlatTable& graph, int depth);

Message attribute_message(const FlatTable& attribute, int depth) {
  enum Kind : int32_t { kFloat = 1, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings };
  Message message(attribute);
  message.text({{0, 1}}).integer<int32_t>({2, 20});
  switch (const auto kind = attribute.number<int32_t>(2)) {
    case kFloat:
      return message.real({3, 2});
    case kInt:
      return message.integer<int64_t>({4, 3});
    case kString:
      return message.add(4, attribute.bytes(5));
    case kTensor:
      return message.add(5, tensor_message(required(attribute, 6, "an attribute's tensor")));
    case kGraph:
      return message.add(6, graph_message(required(attribute, 7, "a body"), deeper(depth)));
    case kFloats:
      return message.add(7, attribute.bytes(8, sizeof(float)));
    case kInts:
      return message.integers({9, 8});
    case kStrings:
      return message.texts({10, 9});
    default:
      unsupported("the .ort model's attribute \"", attribute.bytes(0), "\" is of the kind ", kind);
  }
}

Message node_message(const FlatTable& node, int depth) {
  if (node.number<int32_t>(6) != 0) {
    unsupported("the .ort model's node \"", node.bytes(0),
                "\" was compiled for a provider; use the .onnx");
  }
  Message message(node);
  message.texts({8, 1}).texts({9, 2}).text({{0, 3}, {5, 4}, {2, 7}});
  for (const FlatTable& attribute : node.tables(10)) {
    message.add(5, attribute_message(attribute, depth));
  }
  return message;
}

Message graph_message(const FlatTable& graph, int depth) {
  if (!graph.tables(7).empty()) unsupported("the .ort model has sparse weights; use the .onnx");
  Message message(graph);
  for (const FlatTable& node : graph.tables(2)) message.add(1, node_message(node, depth));
  for (const FlatTable& weight : graph.tables(0)) message.add(5, tensor_message(weight));

  // Inputs and outputs are only names, whose types are in a list of all values.
  std::map<Text, FlatTable> values;
  for (const FlatTable& value : graph.tables(1)) values.emplace(value.bytes(0), value);
  for (const Field list : {Field{5, 11}, Field{6, 12}}) {
    for (const Text name : graph.texts(list.ort)) {
      const auto found = values.find(name);
      if (found == values.end()) damaged(joined("it does not describe \"", name, "\""));
      Message info(found->second);
      info.text({{0, 1}});
      if (const auto type = found->second.table(2)) info.add(2, type_message(*type, depth));
      message.add(list.onnx, info);
    }
  }
  return message;
}

}  // namespace

bool is_ort_format(std::span<const std::byte> bytes) {
  return bytes.size() >= kOrtHeaderSize &&
         Text(reinterpret_cast<const char*>(&bytes[4]), 4) == kOrtIdentifier;
}

std::string read_if_ort_format(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return {};
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kOrtHeaderSize, '\0');
  file.read(bytes.data(), kOrtHeaderSize);
  if (!file || !is_ort_format(std::as_bytes(std::span(bytes)))) return {};
  // By its name, MinGW's library would give the size of a symbolic link.
  const std::streamoff size = file.seekg(0, std::ios::end).tellg();
  if (size < 0) return {};
  bytes.resize(static_cast<size_t>(size));
  file.seekg(0).read(bytes.data(), std::ssize(bytes));
  bytes.resize(static_cast<size_t>(file.gcount()));
  return bytes;
}

std::string ort_format_to_onnx(std::span<const std::byte> bytes) {
  FlatBuffer buffer(bytes);
  const FlatTable root = buffer.root();
  // The versions differ in how they name ONNX Runtime's kernels, which is not read.
  if (const Text version = root.bytes(0); version.size() != 1 || version < "4" || version > "6") {
    unsupported("expected version 4, 5 or 6 of the .ort format, got \"", version.substr(0, 20),
                "\"");
  }
  const FlatTable model = required(root, 1, "a model");
  Message message(model);
  message.integer<int64_t>({0, 1}).text({{2, 2}, {3, 3}, {4, 4}, {6, 6}}).integer<int64_t>({5, 5});
  message.add(7, graph_message(required(model, 7, "a graph"), 0).add(10, model.bytes(8)));
  for (const FlatTable& opset : model.tables(1)) {
    message.add(8, Message(opset).text({{0, 1}}).integer<int64_t>({1, 2}));
  }
  for (const FlatTable& entry : model.tables(9)) {
    message.add(14, Message(entry).text({{0, 1}, {1, 2}}));
  }
  return message.take();
}

}  // namespace ferrule::ort
