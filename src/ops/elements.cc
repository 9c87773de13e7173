#include "ops/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/errors.h"

namespace ferrule::ops {
namespace {

/// A bool as it is stored. Any byte but zero is true.
struct Byte {
  std::uint8_t bits;
};

constexpr std::uint16_t kSignBit = 0x8000;

/// Rounds once, to the nearest even, into a 16-bit IEEE format with this many fraction bits.
template <int kFraction>
std::uint16_t to_short_float(double value) {
  constexpr int kBias = (1 << (14 - kFraction)) - 1;
  constexpr int kInfinity = (kSignBit - 1) >> kFraction << kFraction;
  const int sign = std::signbit(value) ? kSignBit : 0;
  if (std::isnan(value)) return sign | kInfinity | (1 << (kFraction - 1));
  if (std::isinf(value)) return sign | kInfinity;
  const int exponent = value == 0 ? 1 - kBias : std::max(std::ilogb(value), 1 - kBias);
  // The leading one, and any carry out of the fraction, add themselves to the exponent's field.
  const auto digits =
      static_cast<int>(std::rint(std::ldexp(std::abs(value), kFraction - exponent)));
  return sign | std::min(((exponent + kBias - 1) << kFraction) + digits, kInfinity);
}

float to_float(Float16 value) {
  const std::uint32_t sign = static_cast<std::uint32_t>(value.bits & kSignBit) << 16;
  const std::uint32_t rest = value.bits & (kSignBit - 1U);
  constexpr std::uint32_t kSmallestNormal = 0x0400;
  constexpr std::uint32_t kInfinity = 0x7C00;
  if (rest < kSmallestNormal) return static_cast<float>(rest) * (sign != 0 ? -0x1p-24F : 0x1p-24F);
  const std::uint32_t rebias = rest < kInfinity ? 127 - 15 : 255 - 31;
  return std::bit_cast<float>(sign | ((rest << 13) + (rebias << 23)));
}

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<From, Float16>) {
    return cast<To>(to_float(value));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return cast<To>(std::bit_cast<float>(std::uint32_t{value.bits} << 16));
  } else if constexpr (std::is_same_v<From, Byte>) {
    return value.bits != 0;
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {to_short_float<10>(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {to_short_float<7>(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<To, Byte>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class Action>
void with_stored_type(DataType type, const Action& action) {
  switch (type) {
    case DataType::Float32:
      return action(float{});
    case DataType::Float64:
      return action(double{});
    case DataType::Float16:
      return action(Float16{});
    case DataType::BFloat16:
      return action(BFloat16{});
    case DataType::Bool:
      return action(Byte{});
    case DataType::Int8:
      return action(std::int8_t{});
    case DataType::Int16:
      return action(std::int16_t{});
    case DataType::Int32:
      return action(std::int32_t{});
    case DataType::Int64:
      return action(std::int64_t{});
    case DataType::UInt8:
      return action(std::uint8_t{});
    case DataType::UInt16:
      return action(std::uint16_t{});
    case DataType::UInt32:
      return action(std::uint32_t{});
    case DataType::UInt64:
      return action(std::uint64_t{});
    default:
      unsupported("tensors of {} are not supported", type_name(type));
  }
}

}  // namespace

template <class T>
void load(const Tensor& tensor, std::span<T> values, int64_t offset, int64_t step) {
  with_stored_type(tensor.type(), [&]<class Stored>(Stored) {
    const auto* elements = reinterpret_cast<const Stored*>(tensor.bytes().data());
    int64_t at = offset;
    const int64_t distance = step;  // A local, which the stores cannot alias.
    for (T& value : values) {
      value = cast<T>(elements[at]);
      at += distance;
    }
  });
}

template <class T>
void store(std::span<const T> values, Tensor& tensor, int64_t offset, int64_t step) {
  with_stored_type(tensor.type(), [&]<class Stored>(Stored) {
    auto* elements = reinterpret_cast<Stored*>(tensor.bytes().data());
    int64_t at = offset;
    const int64_t distance = step;
    for (const T value : values) {
      elements[at] = cast<Stored>(value);
      at += distance;
    }
  });
}

template void load(const Tensor&, std::span<double>, int64_t, int64_t);
template void load(const Tensor&, std::span<int64_t>, int64_t, int64_t);
template void load(const Tensor&, std::span<std::uint64_t>, int64_t, int64_t);
template void store(std::span<const double>, Tensor&, int64_t, int64_t);
template void store(std::span<const int64_t>, Tensor&, int64_t, int64_t);
template void store(std::span<const std::uint64_t>, Tensor&, int64_t, int64_t);

void convert(const Tensor& from, Tensor& to) {
  if (from.type() == to.type()) {
    std::ranges::copy(from.bytes(), to.bytes().begin());
    return;
  }
  with_wide_type(from.type(), [&]<class T>(T) {
    std::array<T, 256> buffer;
    for (std::size_t done = 0; done < from.size(); done += buffer.size()) {
      const std::span<T> values(buffer.data(), std::min(buffer.size(), from.size() - done));
      load<T>(from, values, static_cast<int64_t>(done));
      store<T>(values, to, static_cast<int64_t>(done));
    }
  });
}

void fill(Tensor& tensor, const Tensor& value) {
  const Shape flat{static_cast<int64_t>(tensor.size())};
  copy_strided(element_size(tensor.type()), value.bytes().data(), {flat, {0}},
               tensor.bytes().data(), Strided::dense(flat));
}

Tensor arrange(const Tensor& tensor, const Strided& place) {
  if (place.is_dense() && element_count(place.shape) == std::ssize(tensor)) {
    return tensor.reshaped(place.shape);
  }
  Tensor result = Tensor::uninitialized(tensor.type(), place.shape);
  copy_strided(element_size(tensor.type()), tensor.bytes().data(), place, result.bytes().data(),
               Strided::dense(place.shape));
  return result;
}

}  // namespace ferrule::ops
