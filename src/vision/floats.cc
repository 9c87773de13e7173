#include "vision/floats.h"

#include <bit>
#include <cmath>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/lanes.h"

namespace ferrule::vision {
namespace {

/// Infinity, which is of no more use, becomes NaN too.
float widened(Float16 half) {
  const int size = half.bits & 0x7FFF;
  const int normal = (size << 13) + ((127 - 15) << 23);
  const int subnormal = std::bit_cast<int>(static_cast<float>(size) * 0x1p-24F);
  const int is_subnormal = -static_cast<int>(size < 0x400);
  const int nan = -static_cast<int>(size >= 0x7C00) & 0x7FC00000;
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | nan |
                              ((half.bits & 0x8000) << 16));
}

template <class T>
float widened(T value) {
  return static_cast<float>(value);
}

template <class T>
Tensor converted(const Tensor& tensor) {
  Tensor result = Tensor::uninitialized(DataType::Float32, tensor.shape());
  in_lanes(tensor.size(), [in = tensor.data<T>().data(), out = result.data<float>().data()](
                              std::size_t i) { out[i] = widened(in[i]); });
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
