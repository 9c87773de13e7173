#include "vision/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/errors.h"
#include "base/shape.h"

namespace ferrule::vision {
namespace {

float widened(Float16 half) {
  const int exponent = (half.bits >> 10) & 31;
  const int fraction = half.bits & 1023;
  if (exponent == 31) return std::numeric_limits<float>::quiet_NaN();  // Infinity is no use either.
  const float size = exponent == 0
                         ? static_cast<float>(fraction) * 0x1p-24F
                         : std::bit_cast<float>(((exponent + 127 - 15) << 23) | (fraction << 13));
  return (half.bits >> 15) != 0 ? -size : size;
}

template <class T>
float widened(T value) {
  return static_cast<float>(value);
}

template <class T>
Tensor converted(const Tensor& tensor) {
  Tensor result = Tensor::uninitialized(DataType::Float32, tensor.shape());
  std::ranges::transform(tensor.data<T>(), result.data<float>().begin(),
                         [](T value) { return widened(value); });
  return result;
}

}  // namespace

Float16 to_half(float value) {
  const float size = std::abs(value);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  // The leading bit, and a carry from rounding, add to the exponent.
  const long bits = (long{exponent + 14} << 10) + std::lrint(std::ldexp(size, 10 - exponent));
  return {static_cast<std::uint16_t>(bits | (value < 0 ? 0x8000 : 0))};
}

Tensor as_float32(const Tensor& tensor) {
  switch (tensor.type()) {
    case DataType::Float32:
      return tensor;
    case DataType::Float16:
      return converted<Float16>(tensor);
    case DataType::Float64:
      return converted<double>(tensor);
    case DataType::Int32:
      return converted<std::int32_t>(tensor);
    case DataType::Int64:
      return converted<std::int64_t>(tensor);
    default:
      unsupported("expected a detector's output to be floats, int32 or int64, got {}",
                  describe(tensor));
  }
}

}  // namespace ferrule::vision
