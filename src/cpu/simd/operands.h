#pragma once

#include <cstdint>

#include "base/activation.h"

// How the vectorised loops see their operands.
namespace ferrule::cpu::simd {

using std::int64_t;

/// Rows of consecutive elements.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + (row * stride); }

  /// From this row and column on. Null stays null.
  Rows from(int64_t row, int64_t column = 0) const {
    return {data != nullptr ? (*this)[row] + column : nullptr, stride};
  }
};
using Source = Rows<const float>;
using Sink = Rows<float>;

/// Turns `x` into `after(before(x) + residual)`.
struct Finish {
  Activation before = {};
  Source residual = {};  ///< Null for none.
  Activation after = {};

  Finish from(int64_t row, int64_t column = 0) const {
    return {before, residual.from(row, column), after};
  }
};

/// A byte `b` stands for `scale * ((b ^ flip) - zero)`. Signed bytes have a `flip` of 128.
struct Encoding {
  float scale = 1;
  std::int32_t zero = 0;
  std::uint8_t flip = 0;
};

/// How a number of steps from the zero point becomes a byte: it is rounded, halves to even, and
/// gives `clamp(steps + zero, low, high) ^ flip`.
struct Levels {
  /// The steps must be numbers, and no more than this.
  static constexpr float kMostSteps = 0x1p30F;

  std::int32_t zero;
  std::uint8_t flip;
  std::uint8_t low = 0;
  std::uint8_t high = UINT8_MAX;
};

}  // namespace ferrule::cpu::simd
