#include "ort/value.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "ort/card.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

constexpr auto kRenumbered = std::to_array<std::pair<DataType, ElementType>>({
    {DataType::UInt2, ElementType::UInt2},
    {DataType::Int2, ElementType::Int2},
    {DataType::Float8E8M0, ElementType::Float8E8M0},
});

constexpr bool is_numbered_alike(int type) {
  return type >= 0 && type < static_cast<int>(ElementType::UInt2);
}

size_t element_bits(DataType type) {
  using enum DataType;
  if (type == UInt2 || type == Int2) return 2;
  if (type == UInt4 || type == Int4 || type == Float4E2M1) return 4;
  if (element_size(type) == 0) unsupported("tensors of ", type_name(type), " are not supported");
  return 8 * element_size(type);
}

/// The first element goes in the lowest bits.
Tensor packed(const Tensor& tensor) {
  const size_t bits = element_bits(tensor.type());
  const auto mask = static_cast<std::byte>((1U << bits) - 1);
  Tensor bytes(DataType::UInt8, {static_cast<int64_t>(byte_count(tensor.type(), tensor.shape()))});
  for (size_t i = 0; i < tensor.size(); ++i) {
    bytes.bytes()[i * bits / 8] |= (tensor.bytes()[i] & mask) << (i * bits % 8);
  }
  return bytes;
}

Tensor unpacked(DataType type, const Shape& shape, const std::byte* bytes) {
  const size_t bits = element_bits(type);
  const auto mask = static_cast<std::byte>((1U << bits) - 1);
  Tensor tensor = Tensor::uninitialized(type, shape);
  for (size_t i = 0; i < tensor.size(); ++i) {
    tensor.bytes()[i] = (bytes[i * bits / 8] >> (i * bits % 8)) & mask;
  }
  return tensor;
}

Tensor numbers_on_host(DataType type, const Shape& shape, const std::shared_ptr<void>& numbers) {
  const auto* const bytes = static_cast<const std::byte*>(numbers.get());
  if (is_packed(type)) return unpacked(type, shape, bytes);
  if (bytes != nullptr && reinterpret_cast<std::uintptr_t>(bytes) % element_size(type) == 0) {
    return Tensor::view(type, shape, bytes, numbers);
  }
  Tensor aligned = Tensor::uninitialized(type, shape);
  std::copy_n(bytes, aligned.bytes().size(), aligned.bytes().begin());
  return aligned;
}

/// Shares the tensor's elements.
std::shared_ptr<void> elements_of(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {owner, owner->bytes().data()};
}

}  // namespace

ElementType to_element_type(DataType type) {
  if (is_numbered_alike(static_cast<int>(type))) return static_cast<ElementType>(type);
  for (const auto& [ours, theirs] : kRenumbered) {
    if (type == ours) return theirs;
  }
  unsupported("ONNX Runtime's C interface has no type ", type_name(type));
}

DataType to_data_type(ElementType type) {
  if (is_numbered_alike(static_cast<int>(type))) return static_cast<DataType>(type);
  for (const auto& [ours, theirs] : kRenumbered) {
    if (type == theirs) return ours;
  }
  invalid("there is no element type ", static_cast<int>(type));
}

bool is_packed(DataType type) { return element_bits(type) < 8; }

size_t element_count(const Shape& shape) {
  constexpr size_t kMost = SIZE_MAX / 256;  // So that their bits can be counted.
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    invalid("the shape", describe_value({}, shape), " has a negative size");
  }
  if (std::ranges::count(shape, 0) != 0) return 0;
  size_t count = 1;
  for (const int64_t size : shape) {
    if (std::cmp_greater(size, kMost / count)) {
      invalid("the shape", describe_value({}, shape), " has too many elements");
    }
    count *= static_cast<size_t>(size);
  }
  return count;
}

size_t byte_count(DataType type, const Shape& shape) {
  return (element_count(shape) * element_bits(type) + 7) / 8;
}

std::string describe_value(DataType type, const Shape& shape) {
  if (is_container(type)) return describe(type);
  std::string sizes;
  for (const int64_t size : shape) sizes += joined(sizes.empty() ? "" : ", ", size);
  return joined(type == DataType::Undefined ? "" : type_name(type), " [", sizes, "]");
}

const OrtValue& expect_tensor(const OrtValue& value) {
  if (!value.is_tensor()) {
    invalid("expected a tensor, got ", value.has_value() ? describe(value.type) : "no value");
  }
  return value;
}

Tensor to_tensor(const OrtValue& value) {
  if (!value.is_tensor()) return value.container;
  if (value.strings) return Tensor::from(value.shape, *value.strings);
  return numbers_on_host(
      value.type, value.shape,
      value.memory.place == Place::Card ? elements_of(download(value)) : value.numbers);
}

OrtValue to_value(Tensor tensor) {
  if (is_optional(tensor.type()) && tensor.size() != 0) tensor = Tensor(tensor.items()[0]);
  OrtValue value = {tensor.type(), tensor.shape()};
  if (value.has_numbers()) {
    value.numbers = elements_of(is_packed(value.type) ? packed(tensor) : std::move(tensor));
  } else if (value.is_tensor()) {
    const std::span texts = std::as_const(tensor).data<Text>();
    value.strings = std::make_shared<std::vector<std::string>>(texts.begin(), texts.end());
  } else if (value.has_value()) {
    value.container = std::move(tensor);
  }
  return value;
}

void overwrite(const OrtValue& target, const Tensor& source, Text what) {
  const OrtValue value = to_value(source);
  if (expect_tensor(target).type != value.type || target.shape != value.shape) {
    invalid(what, " is ", describe_value(value.type, value.shape),
            ", but the tensor given for it is ", describe_value(target.type, target.shape));
  }
  if (target.strings) {
    *target.strings = std::move(*value.strings);
    return;
  }
  const size_t size = byte_count(target.type, target.shape);
  if (size == 0) return;
  if (target.memory.place == Place::Card) return upload(value.numbers.get(), target);
  std::memmove(target.numbers.get(), value.numbers.get(), size);
}

OrtValue copy_to(const OrtMemoryInfo& memory, const Tensor& tensor) {
  OrtValue value = {tensor.type(), tensor.shape(), memory};
  if (!value.has_numbers()) return to_value(tensor.clone());
  value.numbers = allocate_in(memory, byte_count(value.type, value.shape));
  overwrite(value, tensor, "the copy");
  return value;
}

}  // namespace ferrule::ort
