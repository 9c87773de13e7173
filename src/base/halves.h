#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "ferrule/tensor.h"

// The conversions between float and the 16-bit formats have no branch, so their loops vectorise,
// and they do no arithmetic on subnormal floats, which a run flushes to zero.
namespace ferrule {

inline constexpr std::uint16_t kHalfSignBit = 0x8000;

inline std::uint32_t pick_bits(bool condition, std::uint32_t yes, std::uint32_t no) {
  const std::uint32_t mask = -static_cast<std::uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline float to_float(Float16 value) {
  constexpr std::int32_t kSmallestNormal = 0x0400;
  constexpr std::int32_t kInfinity = 0x7C00;
  const std::uint32_t sign = static_cast<std::uint32_t>(value.bits & kHalfSignBit) << 16;
  const std::int32_t rest = value.bits & (kHalfSignBit - 1);
  const std::uint32_t normal =
      (rest << 13) + pick_bits(rest < kInfinity, (127 - 15) << 23, (255 - 31) << 23);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>(sign | pick_bits(rest < kSmallestNormal, subnormal, normal));
}

inline float to_float(BFloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

inline constexpr std::int32_t kFloatInfinity = 0x7F800000;

inline Float16 to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto rest = static_cast<std::int32_t>(bits & INT32_MAX);
  const std::uint32_t normal = (rest - ((127U - 15) << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13;
  // The last digit of 0.5 is worth the smallest subnormal, so the sum does the rounding.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  const std::uint32_t finite = pick_bits(rest < (127 - 14) << 23, subnormal, normal);
  const std::uint32_t beyond = pick_bits(rest > kFloatInfinity, 0x7E00, 0x7C00);
  return {static_cast<std::uint16_t>(((bits >> 16) & kHalfSignBit) |
                                     pick_bits(rest < (127 + 16) << 23, finite, beyond))};
}

inline BFloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_number = static_cast<std::int32_t>(bits & INT32_MAX) <= kFloatInfinity;
  const std::uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return {static_cast<std::uint16_t>(
      pick_bits(is_number, rounded, ((bits >> 16) & kHalfSignBit) | 0x7FC0))};
}

}  // namespace ferrule
