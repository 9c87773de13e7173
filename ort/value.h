// Values as clients hold them, and their conversion from and to ferrule's tensors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ferrule/tensor.h"
#include "ort/calls.h"
#include "ort/memory.h"

namespace ferrule::ort {

/// A tensor of numbers or of strings, a sequence, a map, or an empty optional. An optional that
/// holds something is that thing. Copies share the elements.
struct OrtValue {
  bool is_tensor() const { return type != DataType::Undefined && !is_container(type); }
  bool has_numbers() const { return is_tensor() && type != DataType::String; }
  bool has_value() const { return type != DataType::Undefined && !is_optional(type); }

  DataType type = DataType::Undefined;
  Shape shape;
  OrtMemoryInfo memory;

  std::shared_ptr<void> numbers;  ///< Packed, if they have fewer than 8 bits.
  std::shared_ptr<std::vector<std::string>> strings;
  Tensor container;
};

/// The interface numbers three types unlike ONNX, and lacks the newest. These throw for such.
ElementType to_element_type(DataType type);
DataType to_data_type(ElementType type);

/// Whether several elements share a byte.
bool is_packed(DataType type);

/// Throws for a negative size, and for more elements than memory could hold.
size_t element_count(const Shape& shape);
size_t byte_count(DataType type, const Shape& shape);

/// Such as "float32 [1, 3]".
std::string describe_value(DataType type, const Shape& shape);

/// Throws unless it is one.
const OrtValue& expect_tensor(const OrtValue& value);

/// On the host. Both share the elements where they can.
Tensor to_tensor(const OrtValue& value);
OrtValue to_value(Tensor tensor);

/// Overwrites the elements of a tensor of the same type and shape. `what` names it in errors.
void overwrite(const OrtValue& target, const Tensor& source, Text what);

/// A value with its own elements. Only numbers can lie outside the host.
OrtValue copy_to(const OrtMemoryInfo& memory, const Tensor& tensor);

}  // namespace ferrule::ort
