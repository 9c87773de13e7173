#include "ops/small_types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace ferrule::ops {
namespace {

/// For an exponent in the range of normal doubles.
double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

std::uint8_t encode_power_of_two(double size, Narrowing narrowing) {
  constexpr int kLargest = 254;
  constexpr int kNan = 255;
  if (std::isnan(size)) return kNan;
  if (size < 0x1p-127) return narrowing.saturate ? 0 : kNan;
  if (size > 0x1p127) return narrowing.saturate ? kLargest : kNan;
  const int exponent = std::ilogb(size);
  const double digits = size * two_to_the(-exponent);
  const bool goes_up = (narrowing.direction == Narrowing::Direction::Up && digits > 1) ||
                       (narrowing.direction == Narrowing::Direction::Nearest && digits >= 1.5);
  return static_cast<std::uint8_t>(exponent + 127 + (goes_up ? 1 : 0));
}

}  // namespace

int element_bits(DataType type) {
  switch (type) {
    case DataType::Int2:
    case DataType::UInt2:
      return 2;
    case DataType::Int4:
    case DataType::UInt4:
    case DataType::Float4E2M1:
      return 4;
    case DataType::Float6E2M3:
    case DataType::Float6E3M2:
      return 6;
    default:
      return 8 * static_cast<int>(element_size(type));
  }
}

SmallFloat::SmallFloat(DataType type) {
  const auto define = [&](int fraction_bits, int bias, int largest, int nan, int infinity) {
    sign_ = type == DataType::Float8E8M0 ? 0 : 1 << (element_bits(type) - 1);
    fraction_bits_ = fraction_bits;
    bias_ = bias;
    largest_ = largest;
    nan_ = nan;
    infinity_ = infinity;
  };
  if (type == DataType::Float8E4M3FN) define(3, 7, 0x7E, 0x7F, kNone);
  if (type == DataType::Float8E4M3FNUZ) define(3, 8, 0x7F, 0x80, kNone);
  if (type == DataType::Float8E5M2) define(2, 15, 0x7B, 0x7E, 0x7C);
  if (type == DataType::Float8E5M2FNUZ) define(2, 16, 0x7F, 0x80, kNone);
  if (type == DataType::Float8E8M0) define(0, 127, 0xFE, 0xFF, kNone);
  if (type == DataType::Float6E2M3) define(3, 1, 0x1F, kNone, kNone);
  if (type == DataType::Float6E3M2) define(2, 3, 0x1F, kNone, kNone);
  if (type == DataType::Float4E2M1) define(1, 1, 0x07, kNone, kNone);
}

double SmallFloat::decode(std::uint8_t code) const {
  using Limits = std::numeric_limits<double>;
  if (code == nan_) return Limits::quiet_NaN();
  if (sign_ == 0) return two_to_the(code - bias_);
  const double sign = (code & sign_) != 0 ? -1 : 1;
  const int rest = code & (sign_ - 1);
  if (rest == infinity_) return sign * Limits::infinity();
  if (rest > largest_) return std::copysign(Limits::quiet_NaN(), sign);
  const int field = std::max(rest >> fraction_bits_, 1);
  const int digits = rest - ((field - 1) << fraction_bits_);
  return sign * digits * two_to_the(field - bias_ - fraction_bits_);
}

std::uint8_t SmallFloat::encode(double value, Narrowing narrowing) const {
  if (sign_ == 0) return encode_power_of_two(std::abs(value), narrowing);
  const int sign = std::signbit(value) ? sign_ : 0;
  if (std::isnan(value)) return static_cast<std::uint8_t>(nan_ == kNone ? largest_ : sign | nan_);
  const double size = std::min(std::abs(value), 0x1p32);  // Past the range of every such type.
  const int exponent = std::ilogb(std::max(size, two_to_the(1 - bias_)));
  // The leading one, and any carry out of the fraction, add themselves to the exponent's field.
  int rest = ((exponent + bias_ - 1) << fraction_bits_) +
             static_cast<int>(std::rint(size * two_to_the(fraction_bits_ - exponent)));
  if (rest > largest_) {
    const int beyond = infinity_ == kNone ? nan_ : infinity_;
    rest = narrowing.saturate || beyond == kNone ? largest_ : beyond;
  }
  return static_cast<std::uint8_t>(rest == 0 && nan_ == sign_ ? 0 : sign | rest);
}

SmallInteger::SmallInteger(DataType type)
    : mask_((1 << element_bits(type)) - 1),
      lowest_(type == DataType::Int4 || type == DataType::Int2 ? -(mask_ + 1) / 2 : 0) {}

std::uint8_t SmallInteger::encode(double value, Narrowing narrowing) const {
  const double whole = std::trunc(value);
  const double nearest = std::clamp<double>(whole, lowest_, lowest_ + mask_);
  if (std::isnan(value) || (nearest != whole && !narrowing.saturate)) return 0;
  return wrap(static_cast<std::int64_t>(nearest));
}

}  // namespace ferrule::ops
