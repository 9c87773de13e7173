#include "ort/type_info.h"

#include <algorithm>

#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

ValueKind kind_of(DataType type) {
  if (is_optional(type)) return ValueKind::Optional;
  if (is_sequence(type)) return ValueKind::Sequence;
  if (is_map(type)) return ValueKind::Map;
  return type == DataType::Undefined ? ValueKind::Unknown : ValueKind::Tensor;
}

const OrtTypeInfo* if_of_kind(ValueKind kind, const OrtTypeInfo& info) {
  return kind_of(info.type) == kind ? &info : nullptr;
}

OrtTypeInfo* new_item_info(const OrtTypeInfo& container) {
  auto* const item = new OrtTypeInfo(container);
  item->type = item_type(container.type);
  return item;
}

OrtTypeInfo info_of(const OrtValue& value) {
  OrtTypeInfo info({.type = value.type});
  if (value.is_tensor()) SetDimensions(info.tensor, value.shape.data(), value.shape.size());
  return info;
}

}  // namespace

OrtTypeInfo::OrtTypeInfo(const TensorInfo& info) : type(info.type) {
  DataType element = type;
  while (is_container(element)) element = item_type(element);
  tensor.type = to_element_type(element);
  tensor.has_shape = info.shape.has_value();
  if (!info.shape) return;
  for (const Dimension& axis : *info.shape) {
    tensor.sizes.push_back(axis.size.value_or(-1));
    tensor.names.push_back(axis.name);
  }
}

void GetTypeInfo(const OrtValue& value, OrtTypeInfo*& out) {
  out = value.type != DataType::Undefined ? new OrtTypeInfo(info_of(value)) : nullptr;
}

void GetTensorTypeAndShape(const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
  out = new OrtTensorTypeAndShapeInfo(info_of(expect_tensor(value)).tensor);
}

void GetValueType(const OrtValue& value, ValueKind& out) { out = kind_of(value.type); }

void GetOnnxTypeFromTypeInfo(const OrtTypeInfo& info, ValueKind& out) { out = kind_of(info.type); }

void GetDenotationFromTypeInfo(const OrtTypeInfo& /*info*/, const char*& out, size_t& size) {
  out = "";
  size = 0;
}

void CastTypeInfoToTensorInfo(const OrtTypeInfo& info, const OrtTensorTypeAndShapeInfo*& out) {
  out = kind_of(info.type) == ValueKind::Tensor ? &info.tensor : nullptr;
}

void CastTypeInfoToMapTypeInfo(const OrtTypeInfo& info, const OrtTypeInfo*& out) {
  out = if_of_kind(ValueKind::Map, info);
}

void CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo& info, const OrtTypeInfo*& out) {
  out = if_of_kind(ValueKind::Sequence, info);
}

void CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo& info, const OrtTypeInfo*& out) {
  out = if_of_kind(ValueKind::Optional, info);
}

void GetMapKeyType(const OrtTypeInfo& map, ElementType& out) {
  out = to_element_type(key_type(map.type));
}

void GetMapValueType(const OrtTypeInfo& map, OrtTypeInfo*& out) { out = new_item_info(map); }

void GetSequenceElementType(const OrtTypeInfo& sequence, OrtTypeInfo*& out) {
  out = new_item_info(sequence);
}

void GetOptionalContainedTypeInfo(const OrtTypeInfo& optional, OrtTypeInfo*& out) {
  out = new_item_info(optional);
}

void CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo*& out) {
  out = new OrtTensorTypeAndShapeInfo;
}

void SetTensorElementType(OrtTensorTypeAndShapeInfo& info, ElementType type) { info.type = type; }

void GetTensorElementType(const OrtTensorTypeAndShapeInfo& info, ElementType& out) {
  out = info.type;
}

void SetDimensions(OrtTensorTypeAndShapeInfo& info, const int64_t* sizes, size_t rank) {
  const std::span given = array_of("sizes", sizes, rank);
  info.sizes.assign(given.begin(), given.end());
  info.names.resize(rank);
  info.has_shape = true;
}

void SetSymbolicDimensions(OrtTensorTypeAndShapeInfo& info, const char** names, size_t count) {
  const std::span given = pointers_to("names", names, count);
  info.names.assign(given.begin(), given.end());
  if (count > info.sizes.size()) info.sizes.resize(count, -1);
  info.names.resize(info.sizes.size());
  info.has_shape = true;
}

bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo* info) noexcept {
  return info != nullptr && info->has_shape;
}

void GetDimensionsCount(const OrtTensorTypeAndShapeInfo& info, size_t& out) {
  out = info.sizes.size();
}

void GetDimensions(const OrtTensorTypeAndShapeInfo& info, int64_t* out, size_t room) {
  const std::span sizes = array_of("sizes", out, std::min(room, info.sizes.size()));
  std::copy_n(info.sizes.begin(), sizes.size(), sizes.begin());
}

void GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo& info, const char** out, size_t room) {
  const std::span names = array_of("names", out, std::min(room, info.names.size()));
  for (size_t i = 0; i < names.size(); ++i) names[i] = info.names[i].c_str();
}

void GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo& info, size_t& out) {
  const bool dynamic = std::ranges::any_of(info.sizes, [](int64_t size) { return size < 0; });
  out = dynamic ? static_cast<size_t>(-1) : element_count(info.sizes);
}

}  // namespace ferrule::ort
