#include "ops/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/errors.h"
#include "base/halves.h"
#include "base/spans.h"

namespace ferrule::ops {
namespace {

/// A bool as it is stored. Any byte but zero is true.
struct Byte {
  std::uint8_t bits;
};

/// Rounds once, to the nearest even, into a 16-bit IEEE format with this many fraction bits.
template <int kFraction>
std::uint16_t to_short_float(double value) {
  constexpr int kBias = (1 << (14 - kFraction)) - 1;
  constexpr int kInfinity = (kHalfSignBit - 1) >> kFraction << kFraction;
  const int sign = std::signbit(value) ? kHalfSignBit : 0;
  if (std::isnan(value)) return sign | kInfinity | (1 << (kFraction - 1));
  if (std::isinf(value)) return sign | kInfinity;
  const int exponent = value == 0 ? 1 - kBias : std::max(std::ilogb(value), 1 - kBias);
  // The leading one, and any carry out of the fraction, add themselves to the exponent's field.
  const auto digits =
      static_cast<int>(std::rint(std::ldexp(std::abs(value), kFraction - exponent)));
  return sign | std::min(((exponent + kBias - 1) << kFraction) + digits, kInfinity);
}

template <class To, class From>
inline To cast(From value) {
  if constexpr (std::is_same_v<From, Float16> || std::is_same_v<From, BFloat16>) {
    return cast<To>(to_float(value));
  } else if constexpr (std::is_same_v<From, Byte>) {
    return value.bits != 0;
  } else if constexpr (std::is_same_v<To, Float16> && std::is_same_v<From, float>) {
    return to_float16(value);
  } else if constexpr (std::is_same_v<To, BFloat16> && std::is_same_v<From, float>) {
    return to_bfloat16(value);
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
      invalid("expected real numbers, got {}", type_name(type));
  }
}

/// Converts consecutive elements.
template <class From, class To>
void cast_run(const From* source, std::size_t count, To* target) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(source, count, target);
  } else {
    constexpr std::size_t kBlock = 16;  // At -O2, only a loop of known length is vectorised.
    std::size_t done = 0;
    for (; done + kBlock <= count; done += kBlock) {
      for (std::size_t i = 0; i < kBlock; ++i) target[done + i] = cast<To>(source[done + i]);
    }
    for (; done < count; ++done) target[done] = cast<To>(source[done]);
  }
}

/// The pairs of a stored and a wide type that are common enough to have a `cast_run`.
template <class Stored, class Wide>
constexpr bool kCastsInRuns =
    std::is_same_v<Stored, Wide> || (std::is_same_v<Stored, float> && std::is_same_v<Wide, double>);

/// Converts if the tensors have these types, and says whether it did.
template <class From, class To>
bool convert_directly(const Tensor& from, Tensor& to) {
  if (from.type() != data_type_of<From>() || to.type() != data_type_of<To>()) return false;
  cast_run(from.data<From>().data(), from.size(), to.data<To>().data());
  return true;
}

}  // namespace

template <class T>
void load(const Tensor& tensor, std::span<T> values, int64_t offset, int64_t step) {
  const auto decode_all = [&](const auto& small) {
    const auto* codes = reinterpret_cast<const std::uint8_t*>(tensor.bytes().data());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = cast<T>(small.decode(codes[offset + (i * step)]));
  };
  if (is_small_float(tensor.type())) return decode_all(SmallFloat(tensor.type()));
  if (is_small_integer(tensor.type())) return decode_all(SmallInteger(tensor.type()));
  with_stored_type(tensor.type(), [&]<class Stored>(Stored) {
    const auto* elements = reinterpret_cast<const Stored*>(tensor.bytes().data());
    if constexpr (kCastsInRuns<Stored, T>) {
      if (step == 1) return cast_run(elements + offset, values.size(), values.data());
    }
    int64_t at = offset;
    const int64_t distance = step;  // A local, which the stores cannot alias.
    for (T& value : values) {
      value = cast<T>(elements[at]);
      at += distance;
    }
  });
}

template <class T>
void store(std::span<const T> values, Tensor& tensor, int64_t offset, int64_t step,
           Narrowing narrowing) {
  const auto encode_all = [&]<class Small>(const Small& small) {
    auto* codes = reinterpret_cast<std::uint8_t*>(tensor.bytes().data());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if constexpr (std::is_same_v<Small, SmallInteger> && std::is_integral_v<T>) {
        codes[offset + (i * step)] = small.wrap(values[i]);
      } else {
        codes[offset + (i * step)] = small.encode(static_cast<double>(values[i]), narrowing);
      }
    }
  };
  if (is_small_float(tensor.type())) return encode_all(SmallFloat(tensor.type()));
  if (is_small_integer(tensor.type())) return encode_all(SmallInteger(tensor.type()));
  with_stored_type(tensor.type(), [&]<class Stored>(Stored) {
    auto* elements = reinterpret_cast<Stored*>(tensor.bytes().data());
    if constexpr (kCastsInRuns<Stored, T>) {
      if (step == 1) return cast_run(values.data(), values.size(), elements + offset);
    }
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
template void store(std::span<const double>, Tensor&, int64_t, int64_t, Narrowing);
template void store(std::span<const int64_t>, Tensor&, int64_t, int64_t, Narrowing);
template void store(std::span<const std::uint64_t>, Tensor&, int64_t, int64_t, Narrowing);

void convert(const Tensor& from, Tensor& to, Narrowing narrowing) {
  if (from.type() == to.type()) {
    copy_range(from.bytes(), to.bytes().begin());
    return;
  }
  if (convert_directly<Float16, float>(from, to) || convert_directly<float, Float16>(from, to) ||
      convert_directly<BFloat16, float>(from, to) || convert_directly<float, BFloat16>(from, to)) {
    return;
  }
  with_wide_type(from.type(), [&]<class T>(T) {
    std::array<T, 256> buffer;
    for (std::size_t done = 0; done < from.size(); done += buffer.size()) {
      const std::span<T> values(buffer.data(), std::min(buffer.size(), from.size() - done));
      load<T>(from, values, static_cast<int64_t>(done));
      store<T>(values, to, static_cast<int64_t>(done), 1, narrowing);
    }
  });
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
