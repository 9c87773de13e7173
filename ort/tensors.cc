#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

/// Still without its elements.
std::unique_ptr<OrtValue> new_tensor(const OrtMemoryInfo& memory, const int64_t* sizes, size_t rank,
                                     ElementType type) {
  if (memory.place == Place::Foreign) {
    unsupported("ferrule has no \"", memory.name.data(), "\" memory");
  }
  const std::span shape = array_of("sizes", sizes, rank);
  auto value = std::make_unique<OrtValue>(
      OrtValue{to_data_type(type), Shape(shape.begin(), shape.end()), memory});
  if (!value->is_tensor()) invalid("the element type is undefined");
  return value;
}

/// Throws unless `data` can hold its elements.
std::unique_ptr<OrtValue> new_tensor_over(const OrtMemoryInfo& memory, const void* data,
                                          size_t size, const int64_t* sizes, size_t rank,
                                          ElementType type) {
  auto value = new_tensor(memory, sizes, rank, type);
  if (!value->has_numbers()) invalid("a tensor of strings cannot use the caller's memory");
  const size_t needed = byte_count(value->type, value->shape);
  if (size < needed) {
    invalid(describe_value(value->type, value->shape), " needs ", needed, " bytes, got ", size);
  }
  array_of("bytes", static_cast<const std::byte*>(data), needed);
  return value;
}

std::byte* numbers_of(const OrtValue& value) {
  if (!expect_tensor(value).has_numbers()) invalid("expected a tensor of numbers, got strings");
  return static_cast<std::byte*>(value.numbers.get());
}

}  // namespace

void CreateTensorAsOrtValue(OrtAllocator& allocator, const int64_t* sizes, size_t rank,
                            ElementType type, OrtValue*& out) {
  auto value = new_tensor(memory_of(allocator), sizes, rank, type);
  if (value->has_numbers()) {
    value->numbers = allocate_from(allocator, byte_count(value->type, value->shape));
  } else {
    value->memory = kHostMemory;
    value->strings = std::make_shared<std::vector<std::string>>(element_count(value->shape));
  }
  out = value.release();
}

void CreateTensorWithDataAsOrtValue(const OrtMemoryInfo& memory, void* data, size_t size,
                                    const int64_t* sizes, size_t rank, ElementType type,
                                    OrtValue*& out) {
  auto value = new_tensor_over(memory, data, size, sizes, rank, type);
  value->numbers = {std::shared_ptr<void>(), data};
  out = value.release();
}

void CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator& deleter, void* data, size_t size,
                                              const int64_t* sizes, size_t rank, ElementType type,
                                              OrtValue*& out) {
  auto value = new_tensor_over(memory_of(deleter), data, size, sizes, rank, type);
  value->numbers = adopt_from(deleter, data);
  out = value.release();
}

void IsTensor(const OrtValue& value, int& out) { out = value.is_tensor() ? 1 : 0; }

void IsSparseTensor(const OrtValue& /*value*/, int& out) { out = 0; }

void HasValue(const OrtValue& value, int& out) { out = value.has_value() ? 1 : 0; }

void GetTensorMutableData(OrtValue& value, void*& out) {
  // C++ clients read ONNX Runtime's strings so.
  out = value.strings ? static_cast<void*>(value.strings->data()) : numbers_of(value);
}

void GetTensorData(const OrtValue& value, const void*& out) {
  out = value.strings ? static_cast<void*>(value.strings->data()) : numbers_of(value);
}

void GetTensorSizeInBytes(const OrtValue& value, size_t& out) {
  numbers_of(value);
  out = byte_count(value.type, value.shape);
}

void GetTensorMemoryInfo(const OrtValue& value, const OrtMemoryInfo*& out) {
  out = &expect_tensor(value).memory;
}

void GetTensorElementTypeAndShapeDataReference(const OrtValue& value, ElementType& type,
                                               const int64_t*& sizes, size_t& rank) {
  type = to_element_type(expect_tensor(value).type);
  sizes = value.shape.data();
  rank = value.shape.size();
}

void TensorAt(OrtValue& value, const int64_t* indices, size_t rank, void*& out) {
  std::byte* const numbers = numbers_of(value);
  if (is_packed(value.type)) invalid("an element of ", type_name(value.type), " has no address");
  if (rank != value.shape.size()) invalid("expected ", value.shape.size(), " indices, got ", rank);
  size_t position = 0;
  size_t axis = 0;
  for (const int64_t index : array_of("indices", indices, rank)) {
    const int64_t size = value.shape[axis];
    if (index < 0 || index >= size) {
      invalid("axis ", axis, ": expected an index below ", size, ", got ", index);
    }
    position = position * static_cast<size_t>(size) + static_cast<size_t>(index);
    ++axis;
  }
  out = numbers + position * element_size(value.type);
}

void CopyTensors(const OrtEnv& /*env*/, Values sources, OrtValue* const* targets, void* /*stream*/,
                 size_t count) {
  pointers_to("sources", sources, count);
  pointers_to("targets", targets, count);
  for (size_t i = 0; i < count; ++i) {
    overwrite(*targets[i], to_tensor(expect_tensor(*sources[i])), joined("source ", i));
  }
}

}  // namespace ferrule::ort
