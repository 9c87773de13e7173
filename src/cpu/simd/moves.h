#pragma once

#include <cstddef>

#include "cpu/simd/operands.h"

// The loops that copy elements.
namespace ferrule::cpu::simd {

/// Elements of any one size, in rows and columns. The strides count elements.
template <class Byte>
struct Block {
  Byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct MoveRoutines {
  /// For elements of 1, 2, 4, 8 or 16 bytes. The blocks do not overlap.
  void (*copy)(int64_t element_size, int64_t rows, int64_t columns, Block<const std::byte> from,
               Block<std::byte> to);

  /// `in` has `rows` by `columns`.
  void (*transpose)(int64_t rows, int64_t columns, Source in, Sink out);
};

}  // namespace ferrule::cpu::simd
