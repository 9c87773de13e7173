// Copies a model field by field, so that it keeps what ferrule itself does not read.
#include "onnx/split.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/errors.h"
#include "base/shape.h"
#include "onnx/nchwc.h"

namespace ferrule::onnx {
namespace {

/// The messages of onnx.proto on the way to a tensor.
enum class Part : std::uint8_t {
  Model,
  Function,
  MainGraph,
  Graph,
  Node,
  Attribute,
  Sparse,
  Tensor
};

struct Nesting {
  Part outer;
  std::uint32_t field;
  Part inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {Part::Model, 7, Part::MainGraph},
    {Part::Model, 25, Part::Function},
    {Part::Function, 7, Part::Node},
    {Part::Function, 11, Part::Attribute},
    {Part::Graph, 1, Part::Node},
    {Part::Graph, 5, Part::Tensor},
    {Part::Graph, 15, Part::Sparse},
    {Part::Node, 5, Part::Attribute},
    {Part::Attribute, 5, Part::Tensor},
    {Part::Attribute, 6, Part::Graph},
    {Part::Attribute, 22, Part::Sparse},
    {Part::Sparse, 1, Part::Tensor},
    {Part::Sparse, 2, Part::Tensor},
});

std::optional<Part> part_in(Part outer, std::uint32_t field) {
  if (outer == Part::MainGraph) outer = Part::Graph;
  const auto nesting = std::ranges::find_if(kNestings, [&](const Nesting& known) {
    return known.outer == outer && known.field == field;
  });
  return nesting == kNestings.end() ? std::nullopt : std::optional(nesting->inner);
}

/// The parser has bounded the depth.
void add_locations(Part part, Message m, std::set<std::string>& locations) {
  while (m.next()) {
    const std::optional<Part> inner = part_in(part, m.field());
    if (inner == Part::Tensor) {
      TensorProto tensor = parse_tensor(m);
      if (tensor.is_external) locations.insert(tensor.external_data["location"]);
    } else if (inner) {
      add_locations(*inner, m.message(), locations);
    }
  }
}

constexpr std::uint64_t kLeastWeightBytes = 1024;

bool is_weight(const TensorProto& tensor) {
  if (tensor.is_external) return true;
  if (tensor.raw_data) return tensor.raw_data->size >= kLeastWeightBytes;
  return tensor.type == DataType::Float32 && tensor.extent.size >= kLeastWeightBytes;
}

/// For a node with blocked channels, an attribute with this machine's block size, so that a plan
/// means the same elsewhere. It goes first: a later one, or what the model shows, overrides it.
std::string block_size_note(Message node) {
  enum : std::uint8_t { kName = 1, kInteger = 3, kAttribute = 5, kDomain = 7, kKind = 20 };
  const std::optional<std::int64_t> block = native_block_size();
  std::string note;
  while (block && node.next()) {
    if (node.field() != kDomain || node.text() != "com.microsoft.nchwc") continue;
    std::string attribute;
    append_bytes(attribute, kName, kBlockSize);
    append_number(attribute, kInteger, *block);
    append_number(attribute, kKind, 2);  // An integer.
    append_bytes(note, kAttribute, attribute);
  }
  return note;
}

class Splitter {
 public:
  Splitter(TensorReader& reader, std::map<std::string, Tensor> given)
      : source_(reader.source()), reader_(reader), given_(std::move(given)) {}

  /// The parser has bounded the depth.
  std::string copy(Part part, Message m) {
    std::string message = part == Part::Node ? block_size_note(m) : "";
    while (m.next()) {
      if (const std::optional<Part> inner = part_in(part, m.field())) {
        append_bytes(message, m.field(),
                     inner == Part::Tensor ? copy_tensor(part, m) : copy(*inner, m.message()));
      } else {
        m.append_field(message);
      }
    }
    return message;
  }

  std::vector<std::string> warnings() const {
    std::vector<std::string> all;
    for (const auto& [name, tensor] : given_) {
      if (used_.contains(name)) continue;
      all.push_back(format(
          "the given weight \"{}\" is not used: the model's main graph has none of that name",
          name));
    }
    return all;
  }

  std::vector<Blob> weights;

 private:
  enum : std::uint8_t { kDims = 1, kType, kFloatData = 4, kStrings = 6, kName = 8, kRaw };
  enum : std::uint8_t { kExternal = 13, kLocation };

  static void refer_to_weight(std::size_t number, std::string& message) {
    std::string entry;
    append_bytes(entry, 1, "location");
    append_bytes(entry, 2, format("{}", number));
    append_bytes(message, kExternal, entry);
    append_number(message, kLocation, 1);
  }

  std::string replace(const TensorProto& own, const Tensor& given) {
    if (given.type() != own.type || given.shape() != own.shape) {
      throw BadOption(format("weight \"{}\": expected {} {}, got {}", own.name, type_name(own.type),
                             to_string(own.shape), given ? describe(given) : "no tensor"));
    }
    used_.insert(own.name);
    std::string message;
    for (const std::int64_t size : own.shape) append_number(message, kDims, size);
    append_number(message, kType, static_cast<std::uint64_t>(own.type));
    append_bytes(message, kName, own.name);
    if (own.type == DataType::String) {
      for (const auto text : given.data<std::string_view>()) append_bytes(message, kStrings, text);
    } else {
      refer_to_weight(weights.size(), message);
      weights.push_back(to_stored(given));
    }
    return message;
  }

  /// From the field that holds it.
  std::string copy_tensor(Part outer, const Message& parent) {
    const TensorProto tensor = parse_tensor(parent);
    if (outer == Part::MainGraph && given_.contains(tensor.name)) {
      return replace(tensor, given_.at(tensor.name));
    }
    std::string message;
    if (!is_weight(tensor)) {
      source_.append(tensor.extent, message);
      return message;
    }
    for (Message m = parent.message(); m.next();) {
      const std::uint32_t field = m.field();
      if (field == kFloatData || field == kRaw || field == kExternal || field == kLocation)
        continue;
      m.append_field(message);
    }
    const auto [number, is_new] = numbers_.try_emplace(storage_key(tensor), weights.size());
    refer_to_weight(number->second, message);
    if (!is_new) return message;
    weights.push_back(in_context([&] { return format("weight \"{}\"", tensor.name); },
                                 [&] { return reader_.read_as_stored(tensor); }));
    return message;
  }

  Source& source_;
  TensorReader& reader_;
  const std::map<std::string, Tensor> given_;
  std::set<std::string> used_;
  std::map<std::string, std::size_t> numbers_;  // In `weights`, by storage key.
};

}  // namespace

SplitModel split_off_weights(TensorReader& reader, const std::map<std::string, Tensor>& given) {
  Source& source = reader.source();
  Splitter splitter(reader, given);
  Blob model = Blob::of(splitter.copy(Part::Model, Message(source, {0, source.size()})));
  return {std::move(model), std::move(splitter.weights), splitter.warnings()};
}

std::set<std::string> external_locations(Source& source) {
  std::set<std::string> locations;
  add_locations(Part::Model, Message(source, {0, source.size()}), locations);
  return locations;
}

}  // namespace ferrule::onnx
