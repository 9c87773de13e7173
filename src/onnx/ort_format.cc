// Each function copies a table of the .ort schema to a message of onnx.proto. A FieldPair pairs the
// numbers that a field has in the two.
#include "onnx/ort_format.h"

#include <map>
#include <protozero/pbf_writer.hpp>

#include "base/errors.h"
#include "onnx/flatbuffer.h"

namespace ferrule::onnx {
namespace {

/// Of graphs in nodes and types in types, which are read by recursion.
constexpr int kDeepestNesting = 32;

struct FieldPair {
  int ort;
  uint32_t onnx;
};

/// A protobuf message that is made from a table.
class Transcript {
 public:
  explicit Transcript(const FlatTable& table) : table_(table) {}

  Transcript& add(uint32_t field, std::string_view bytes) {
    protozero::pbf_writer(bytes_).add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }
  Transcript& add(uint32_t field, const Transcript& message) { return add(field, message.bytes_); }
  Transcript& add_integer(uint32_t field, int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(field, value);
    return *this;
  }

  /// Strings, or vectors of bytes.
  Transcript& text(std::initializer_list<FieldPair> fields) {
    for (const FieldPair field : fields) {
      if (const std::string_view bytes = table_.bytes(field.ort); !bytes.empty())
        add(field.onnx, bytes);
    }
    return *this;
  }
  Transcript& texts(FieldPair field) {
    for (const std::string_view text : table_.texts(field.ort)) add(field.onnx, text);
    return *this;
  }
  template <class T>
  Transcript& integer(FieldPair field) {
    return add_integer(field.onnx, table_.number<T>(field.ort));
  }
  Transcript& integers(FieldPair field) {
    for (const int64_t value : table_.numbers<int64_t>(field.ort)) add_integer(field.onnx, value);
    return *this;
  }
  Transcript& real(FieldPair field) {
    protozero::pbf_writer(bytes_).add_float(field.onnx, table_.number<float>(field.ort));
    return *this;
  }

  std::string take() { return std::move(bytes_); }

 private:
  FlatTable table_;
  std::string bytes_;
};

[[noreturn]] void damaged(std::string_view cause) {
  invalid("the .ort model is damaged: {}", cause);
}

FlatTable required(const FlatTable& table, int field, std::string_view what) {
  const std::optional<FlatTable> found = table.table(field);
  if (!found) damaged(format("it lacks {}", what));
  return *found;
}

int deeper(int depth) {
  if (depth >= kDeepestNesting) damaged(format("it nests more than {} deep", kDeepestNesting));
  return depth + 1;
}

Transcript transcribe_shape(const FlatTable& shape) {
  enum Kind : int8_t { kSize = 1, kName = 2 };
  Transcript message(shape);
  for (const FlatTable& axis : shape.tables(0)) {
    const std::optional<FlatTable> value = axis.table(0);
    const int8_t kind = value ? value->number<int8_t>(0) : 0;
    Transcript dimension(value.value_or(axis));
    if (kind == kSize) dimension.integer<int64_t>({1, 1});
    if (kind == kName) dimension.text({{2, 2}});
    message.add(1, dimension);
  }
  return message;
}

Transcript transcribe_type(const FlatTable& type, int depth) {
  enum Kind : uint8_t { kTensor = 1, kSequence = 2, kMap = 3 };
  const FlatTable detail = required(type, 2, "a type");
  const auto item = [&](int field) {
    return transcribe_type(required(detail, field, "the type of a container's items"),
                           deeper(depth));
  };
  Transcript inner(detail);
  switch (type.number<uint8_t>(1)) {
    case kTensor:
      inner.integer<int32_t>({0, 1});
      if (const auto shape = detail.table(1)) inner.add(2, transcribe_shape(*shape));
      return Transcript(type).add(1, inner);
    case kSequence:
      return Transcript(type).add(4, inner.add(1, item(0)));
    case kMap:
      return Transcript(type).add(5, inner.integer<int32_t>({0, 1}).add(2, item(1)));
    default:
      damaged("a type is of no known kind");
  }
}

Transcript transcribe_tensor(const FlatTable& tensor) {
  if (tensor.number<int64_t>(6, -1) >= 0) {
    unsupported("the .ort model keeps \"{}\" in another file; use the .onnx", tensor.bytes(0));
  }
  Transcript message(tensor);
  message.text({{0, 8}, {4, 9}}).integers({2, 1}).integer<int32_t>({3, 2}).texts({5, 6});
  return message;
}

Transcript transcribe_graph(const FlatTable& graph, int depth);

Transcript transcribe_attribute(const FlatTable& attribute, int depth) {
  enum Kind : int32_t { kFloat = 1, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings };
  Transcript message(attribute);
  message.text({{0, 1}}).integer<int32_t>({2, 20});
  switch (const auto kind = attribute.number<int32_t>(2)) {
    case kFloat:
      return message.real({3, 2});
    case kInt:
      return message.integer<int64_t>({4, 3});
    case kString:
      return message.add(4, attribute.bytes(5));
    case kTensor:
      return message.add(5, transcribe_tensor(required(attribute, 6, "an attribute's tensor")));
    case kGraph:
      return message.add(6, transcribe_graph(required(attribute, 7, "a body"), deeper(depth)));
    case kFloats:
      return message.add(7, attribute.bytes(8, sizeof(float)));
    case kInts:
      return message.integers({9, 8});
    case kStrings:
      return message.texts({10, 9});
    default:
      unsupported("the .ort model's attribute \"{}\" is of the kind {}", attribute.bytes(0), kind);
  }
}

Transcript transcribe_node(const FlatTable& node, int depth) {
  if (node.number<int32_t>(6) != 0) {
    unsupported("the .ort model's node \"{}\" was compiled for a provider; use the .onnx",
                node.bytes(0));
  }
  Transcript message(node);
  message.texts({8, 1}).texts({9, 2}).text({{0, 3}, {5, 4}, {2, 7}});
  for (const FlatTable& attribute : node.tables(10)) {
    message.add(5, transcribe_attribute(attribute, depth));
  }
  return message;
}

Transcript transcribe_graph(const FlatTable& graph, int depth) {
  if (!graph.tables(7).empty()) unsupported("the .ort model has sparse weights; use the .onnx");
  Transcript message(graph);
  for (const FlatTable& node : graph.tables(2)) message.add(1, transcribe_node(node, depth));
  for (const FlatTable& weight : graph.tables(0)) message.add(5, transcribe_tensor(weight));

  // Inputs and outputs are only names, whose types are in a list of all values.
  std::map<std::string_view, FlatTable> values;
  for (const FlatTable& value : graph.tables(1)) values.emplace(value.bytes(0), value);
  for (const FieldPair list : {FieldPair{5, 11}, FieldPair{6, 12}}) {
    for (const std::string_view name : graph.texts(list.ort)) {
      const auto found = values.find(name);
      if (found == values.end()) damaged(format("it does not describe \"{}\"", name));
      Transcript info(found->second);
      info.text({{0, 1}});
      if (const auto type = found->second.table(2)) info.add(2, transcribe_type(*type, depth));
      message.add(list.onnx, info);
    }
  }
  return message;
}

}  // namespace

bool is_ort_format(Source& source) {
  return source.size() >= 8 && source.peek(4, 4).starts_with("ORTM");
}

std::string ort_format_to_onnx(Source& source) {
  std::string bytes;
  source.append({0, source.size()}, bytes);
  FlatBuffer buffer(bytes);
  const FlatTable root = buffer.root();
  // The versions differ in how they name ONNX Runtime's kernels, which is not read.
  if (const std::string_view version = root.bytes(0);
      version.size() != 1 || version < "4" || version > "6") {
    unsupported("expected version 4, 5 or 6 of the .ort format, got \"{}\"", version.substr(0, 20));
  }
  const FlatTable model = required(root, 1, "a model");
  Transcript message(model);
  message.integer<int64_t>({0, 1}).text({{2, 2}, {3, 3}, {4, 4}, {6, 6}}).integer<int64_t>({5, 5});
  message.add(7, transcribe_graph(required(model, 7, "a graph"), 0).add(10, model.bytes(8)));
  for (const FlatTable& opset : model.tables(1)) {
    message.add(8, Transcript(opset).text({{0, 1}}).integer<int64_t>({1, 2}));
  }
  for (const FlatTable& entry : model.tables(9)) {
    message.add(14, Transcript(entry).text({{0, 1}, {1, 2}}));
  }
  return message.take();
}

}  // namespace ferrule::onnx
