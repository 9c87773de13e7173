#pragma once

#include <cstdint>

#include "ferrule/data_type.h"

// The floats of 8 bits or fewer and the integers of fewer than 8. Each element lies in the low bits
// of a byte: the other bits are ignored when it is read, and zero when it is written.
namespace ferrule::ops {

/// The four that have a sign and a fraction: float8_e8m0 is not among them.
constexpr bool is_float8(DataType type) {
  return type >= DataType::Float8E4M3FN && type <= DataType::Float8E5M2FNUZ;
}

constexpr bool is_small_float(DataType type) {
  return is_float8(type) || type == DataType::Float8E8M0 || type == DataType::Float4E2M1 ||
         type == DataType::Float6E2M3 || type == DataType::Float6E3M2;
}

constexpr bool is_small_integer(DataType type) {
  return type == DataType::Int4 || type == DataType::UInt4 || type == DataType::Int2 ||
         type == DataType::UInt2;
}

/// The bits of an element of any type, as ONNX packs it.
int element_bits(DataType type);

/// What becomes of a float that a small type cannot hold.
struct Narrowing {
  enum class Direction : std::uint8_t { Up, Down, Nearest };

  /// Whether a value out of range becomes the nearest in range. If not, it becomes infinity, or
  /// NaN in a float without infinity, or zero in an integer. Floats with neither always saturate.
  bool saturate = true;

  /// How float8_e8m0 rounds. The other floats round to the nearest even.
  Direction direction = Direction::Up;
};

class SmallFloat {
 public:
  explicit SmallFloat(DataType type);

  double decode(std::uint8_t code) const;

  /// In a type without NaN, NaN becomes the largest value. float8_e8m0 drops the sign.
  std::uint8_t encode(double value, Narrowing narrowing) const;

 private:
  static constexpr int kNone = -1;

  int sign_ = 0;  ///< Its bit, or 0 for float8_e8m0.
  int fraction_bits_ = 0;
  int bias_ = 0;

  // Codes. A NaN that is the sign bit takes the place of negative zero.
  int largest_ = 0;
  int nan_ = kNone;
  int infinity_ = kNone;
};

class SmallInteger {
 public:
  explicit SmallInteger(DataType type);

  std::int64_t decode(std::uint8_t code) const { return ((code - lowest_) & mask_) + lowest_; }

  /// Keeps the low bits.
  std::uint8_t wrap(std::uint64_t value) const { return static_cast<std::uint8_t>(value & mask_); }

  /// Truncates. NaN becomes zero.
  std::uint8_t encode(double value, Narrowing narrowing) const;

 private:
  int mask_;
  int lowest_;
};

}  // namespace ferrule::ops
