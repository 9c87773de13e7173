#include "trt/ports.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ferrule::trt {
namespace {

/// In the order of `nvinfer1::DataType`.
constexpr auto kBufferTypes = std::to_array(
    {DataType::Float32, DataType::Float16, DataType::Int8, DataType::Int32, DataType::Bool,
     DataType::UInt8, DataType::Float8E4M3FN, DataType::BFloat16, DataType::Int64});

template <class From, class To>
Tensor convert_elements(const Tensor& from) {
  Tensor to = Tensor::uninitialized(data_type_of<To>(), from.shape());
  std::ranges::transform(from.data<From>(), to.data<To>().begin(), [](From value) {
    if constexpr (std::is_same_v<To, std::int32_t>) {
      if (!std::in_range<To>(value)) {
        fail(ErrorCode::Unsupported, "the output value ", value, " does not fit an int32 buffer: ",
             "use TensorRT 10's calls by name, which have int64");
      }
    }
    return static_cast<To>(value);
  });
  return to;
}

}  // namespace

Port Port::of(const TensorInfo& info, bool is_input) {
  const auto type = std::ranges::find(kBufferTypes, buffer_type(info.type, true));
  Port port{info.name, static_cast<std::int32_t>(type - kBufferTypes.begin()), is_input};
  if (type == kBufferTypes.end()) {
    fail(ErrorCode::Unsupported, port.describe(), " is ", ferrule::describe(info.type),
         ", for which TensorRT's interface has no type");
  }
  if (!info.shape) return port;
  if (info.shape->size() > kMaxDims) {
    fail(ErrorCode::Unsupported, port.describe(), " has ", info.shape->size(),
         " axes, and TensorRT's interface takes ", kMaxDims);
  }
  port.shape.emplace();
  for (const Dimension& axis : *info.shape) port.shape->push_back(axis.size.value_or(kOpen));
  return port;
}

std::string Port::describe() const { return (is_input ? "input \"" : "output \"") + name + '"'; }

bool is_fixed(const std::optional<Shape>& shape) {
  return shape && std::ranges::all_of(*shape, [](std::int64_t size) { return size >= 0; });
}

bool matches(const Shape& shape, const std::optional<Shape>& pattern) {
  return !pattern || std::ranges::equal(shape, *pattern, [](std::int64_t size, std::int64_t fixed) {
    return fixed == kOpen || size == fixed;
  });
}

std::string to_string(const std::optional<Shape>& shape) {
  if (!shape) return "any shape";
  std::string text;
  for (const std::int64_t size : *shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return '[' + text + ']';
}

DataType buffer_type(DataType type, bool has_int64) {
  if (type == DataType::Float64) return DataType::Float32;
  return type == DataType::Int64 && !has_int64 ? DataType::Int32 : type;
}

Tensor converted(const Tensor& tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  if (type == DataType::Int64) return convert_elements<std::int32_t, std::int64_t>(tensor);
  if (type == DataType::Int32) return convert_elements<std::int64_t, std::int32_t>(tensor);
  if (type == DataType::Float64) return convert_elements<float, double>(tensor);
  return convert_elements<double, float>(tensor);
}

}  // namespace ferrule::trt
