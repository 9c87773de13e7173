#pragma once

#include <cstdint>

#include "base/function.h"

namespace ferrule {
struct Program;
}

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

/// A row whose elements are consecutive, or all the same one.
struct Run {
  const float* data;
  bool repeats;
};

/// One picture. Its channels are consecutive unless a routine says otherwise.
template <class T>
struct Picture {
  T* data;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t row_stride;
  int64_t pixel_stride;
  int64_t channel_stride = 1;

  T* at(int64_t y, int64_t x) const { return data + (y * row_stride) + (x * pixel_stride); }
};

/// Tap `k` of output `o` reads the input at `o * stride - pad + k * dilation`.
struct Slide {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

/// Turns `x` into `program(after(before(x) + residual))`. A program with a second input takes the
/// residual as that, and it is not added.
struct Epilogue {
  Activation before = {};
  Source residual = {};  ///< Null for none.
  Activation after = {};
  const Program* program = nullptr;

  Epilogue from(int64_t row, int64_t column = 0) const {
    return {before, residual.from(row, column), after, program};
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
