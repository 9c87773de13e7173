// Copies a model field by field, so that it keeps what ferrule itself does not read.
#include "onnx/split.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/errors.h"

namespace ferrule::onnx {
namespace {

/// The messages of onnx.proto on the way to a tensor.
enum class Part : std::uint8_t { Model, Function, Graph, Node, Attribute, Sparse, Tensor };

struct Nesting {
  Part outer;
  std::uint32_t field;
  Part inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {Part::Model, 7, Part::Graph},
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

class Splitter {
 public:
  Splitter(Source& source, TensorReader& reader) : source_(source), reader_(reader) {}

  /// The parser has bounded the depth.
  std::string copy(Part part, Message m) {
    std::string message;
    while (m.next()) {
      if (const std::optional<Part> inner = part_in(part, m.field())) {
        append_bytes(message, m.field(),
                     inner == Part::Tensor ? copy_tensor(m) : copy(*inner, m.message()));
      } else {
        m.append_field(message);
      }
    }
    return message;
  }

  std::vector<Blob> weights;

 private:
  /// From the field that holds it.
  std::string copy_tensor(const Message& parent) {
    enum : std::uint8_t { kFloatData = 4, kRaw = 9, kExternal = 13, kLocation = 14 };
    const TensorProto tensor = parse_tensor(parent);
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
    std::string entry;
    append_bytes(entry, 1, "location");
    append_bytes(entry, 2, format("{}", number->second));
    append_bytes(message, kExternal, entry);
    append_number(message, kLocation, 1);
    if (!is_new) return message;
    weights.push_back(in_context([&] { return format("weight \"{}\"", tensor.name); },
                                 [&] { return reader_.read_as_stored(tensor); }));
    return message;
  }

  Source& source_;
  TensorReader& reader_;
  std::map<std::string, std::size_t> numbers_;  // In `weights`, by storage key.
};

}  // namespace

SplitModel split_off_weights(Source& source, TensorReader& reader) {
  Splitter splitter(source, reader);
  Blob model = Blob::of(splitter.copy(Part::Model, Message(source, {0, source.size()})));
  return {std::move(model), std::move(splitter.weights)};
}

std::set<std::string> external_locations(Source& source) {
  std::set<std::string> locations;
  add_locations(Part::Model, Message(source, {0, source.size()}), locations);
  return locations;
}

}  // namespace ferrule::onnx
