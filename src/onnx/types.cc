#include "onnx/types.h"

#include <array>
#include <functional>
#include <utility>

namespace ferrule::onnx {
namespace {

/// The fields of a TypeProto.
enum Kind : std::uint8_t { kTensor = 1, kSequence = 4, kMap = 5, kOptional = 9 };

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

TensorInfo parse_tensor_type(Message m) {
  enum : std::uint8_t { kElementType = 1, kShape = 2 };
  constexpr std::uint32_t kDim = 1;
  TensorInfo info;
  while (m.next()) {
    if (m.field() == kElementType) info.type = element_type(m.integer());
    if (m.field() != kShape) continue;
    std::vector<Dimension>& shape = info.shape.emplace();
    for (Message axes = m.message(); axes.next();) {
      if (axes.field() == kDim) shape.push_back(parse_dimension(axes.message()));
    }
  }
  return info;
}

TensorInfo parse_type_within(Message type, std::uint32_t outer);

TensorInfo parse_container_type(Message m, std::uint32_t kind) {
  const std::uint32_t item_field = kind == kMap ? 2 : 1;
  TensorInfo info;
  DataType key = DataType::Undefined;
  while (m.next()) {
    if (m.field() == item_field) info = parse_type_within(m.message(), kind);
    if (kind == kMap && m.field() == 1) key = element_type(m.integer());
  }
  if (info.type == DataType::Undefined || (kind == kMap && element_size(key) == 0)) return {};
  if (kind == kMap) return {.type = map_of(key, info.type)};
  info.type = kind == kSequence ? sequence_of(info.type) : optional_of(info.type);
  return info;
}

/// Each kind of container holds only those further in, which bounds the recursion.
TensorInfo parse_type_within(Message type, std::uint32_t outer) {
  while (type.next()) {
    const std::uint32_t kind = type.field();
    if (kind == kTensor) return parse_tensor_type(type.message());
    const bool fits = (kind == kOptional && outer == 0) ||
                      (kind == kSequence && (outer == 0 || outer == kOptional)) ||
                      (kind == kMap && outer != kMap);
    if (fits) return parse_container_type(type.message(), kind);
  }
  return {};
}

/// The messages that these fields lead to, each within the one before.
void for_each_within(Message m, std::span<const std::uint32_t> path,
                     const std::function<void(Message)>& visit) {
  if (path.empty()) return visit(m);
  while (m.next()) {
    if (m.field() == path[0]) for_each_within(m.message(), path.subspan(1), visit);
  }
}

}  // namespace

DataType element_type(std::int64_t number) {
  const bool fits = number >= 0 && number <= type_bits::kElement;
  return static_cast<DataType>(fits ? number : type_bits::kElement);
}

TensorInfo parse_type(Message type) { return parse_type_within(type, 0); }

TensorInfo parse_value_info(Message value_info) {
  enum : std::uint8_t { kName = 1, kType = 2 };
  TensorInfo info;
  std::string name;
  while (value_info.next()) {
    if (value_info.field() == kName) name = value_info.text();
    if (value_info.field() == kType) info = parse_type(value_info.message());
  }
  info.name = std::move(name);
  return info;
}

std::vector<std::string> parse_denotations(Message value_info) {
  enum : std::uint8_t { kType = 2, kShape = 2, kDim = 1, kDenotation = 3 };
  std::vector<std::string> denotations;
  for_each_within(value_info, std::to_array<std::uint32_t>({kType, kTensor, kShape, kDim}),
                  [&](Message axis) {
                    std::string& denotation = denotations.emplace_back();
                    while (axis.next()) {
                      if (axis.field() == kDenotation) denotation = axis.text();
                    }
                  });
  return denotations;
}

}  // namespace ferrule::onnx
