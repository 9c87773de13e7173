#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "cpu/simd/routines.h"

// The vectorised loops on 8-bit integers, under the rules of those in routines.h.
namespace ferrule::cpu::simd {

/// A product takes so much of the depth at a time: two quads of bytes.
inline constexpr int64_t kByteStep = 8;

/// The most rows of a product, and the most columns of a panel.
inline constexpr int64_t kByteBlock = 64;

/// With `sums_in_16_bits`, a step's weights at 0, 1, 4 and 5 share such a sum, and so do the
/// others. For that to hold any sum, the weights of either sign among the four may add up to this
/// much.
inline constexpr int kMostWeight = INT16_MAX / UINT8_MAX;

/// A part of a weight that is left out of its panel, to stay within a byte or kMostWeight.
struct Spill {
  std::int32_t depth;
  std::uint8_t column;
  std::int8_t weight;
};

/// `sums = (left - zero) panel`, in 32 bits that wrap around.
struct ByteProduct {
  int64_t rows;
  int64_t steps;
  int64_t vectors;  ///< The width of the panel.
  Rows<const std::uint8_t> left;
  std::int32_t zero;
  const std::int8_t* panel;         ///< [steps][2][columns][4].
  const std::int32_t* column_sums;  ///< Of the weights, with their spills.
  float* sums;                      ///< [rows][kByteBlock].
  bool accumulate;                  ///< Whether `sums` starts with what the spills add.

  /// Without `scales`, `sums` gets the integers' bits. With them it gets the floats
  /// `sum * (scale * scales[column]) + bias[column]`.
  float scale;
  const float* scales;
  const float* bias;
};

struct ByteRoutines {
  int64_t panel_vectors;
  bool sums_in_16_bits;

  void (*multiply)(const ByteProduct& product);

  /// Adds to the integers in `sums`, which is [column][kByteBlock]. `quads` is the left operand
  /// transposed four bytes at a time, as [depth / 4][kByteBlock].
  void (*multiply_spills)(int64_t rows, const float* quads, std::span<const Spill> spills,
                          float* sums);
};

/// For an instruction set of `supported_routines`.
ByteRoutines byte_routines(std::string_view name);

}  // namespace ferrule::cpu::simd
