#pragma once

#include <cstddef>

#include "cpu/simd/moves.h"

// The products that have no scheme: those of other types than float32, and updates of rank one.
namespace ferrule::cpu::simd {

/// `out = left panel`, added to what `out` holds if `accumulate`. The strides count elements.
/// Integers wrap around, so it is all one whether they are signed.
struct TypedProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;  ///< Up to a panel's.
  Block<const std::byte> left;
  Block<const std::byte> panel;  ///< Its rows are consecutive, and readable in whole vectors.
  Block<std::byte> out;          ///< Its rows are consecutive.
  bool accumulate;
};

struct ProductRoutines {
  int64_t panel_vectors;  ///< The width of a typed product's widest tile.

  void (*multiply_doubles)(const TypedProduct& product);
  void (*multiply_int32s)(const TypedProduct& product);
  void (*multiply_int64s)(const TypedProduct& product);

  /// `matrix[r] = decays[r] * matrix[r] + factors[r] * row`.
  void (*update_rows)(int64_t rows, int64_t columns, const float* decays, const float* factors,
                      const float* row, Sink matrix);
};

}  // namespace ferrule::cpu::simd
