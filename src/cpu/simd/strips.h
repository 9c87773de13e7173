#pragma once

#include "cpu/simd/scheme.h"

namespace ferrule::cpu::simd {

/// How weights of 4 or 8 bits lie in memory: as strips, each one vector of columns wide. A strip
/// starts with a vector of scales for each block, and of zero points if there are any. A vector of
/// words for each 32 bits of the depth follows. In a word of 4-bit codes, the first four are in the
/// bytes' low halves.
struct Strips {
  int64_t depth;
  int64_t block;  ///< A multiple of 16.
  int64_t bits;
  bool has_zeros;

  /// Whether scales and zero points are float16. A scale is then multiplied by `factor`.
  bool has_halves = false;
  float factor = 1;

  int64_t header_size = 0;  ///< Of a strip, in words, like the next.
  int64_t size = 0;
};

/// `out = bias + left strips`, for so few rows that the weights are best read as they lie.
struct StripProduct {
  int64_t rows;
  int64_t columns;
  Source left;
  const float* strips;
  const float* bias;  ///< Padded to whole vectors.
  Sink out;
};

/// What multiplies strips in one format. That is Format::Blocks if their block is a multiple of
/// kBlockDepth, or else Format::Floats.
struct StripScheme {
  /// Turns a stretch of the depth of some strips into a panel. Both its ends are multiples of
  /// kBlockDepth, unless it reaches the last block, of which it may write all.
  void (*expand)(const Strips& layout, const float* strips, int64_t count, int64_t begin,
                 int64_t end, float* panel);

  /// For floats, the depth must be a multiple of 16.
  void (*multiply)(const Strips& layout, const StripProduct& product);
};

struct StripRoutines {
  StripScheme floats;
  StripScheme blocks;

  /// Rounds rows to Format::Blocks. A block that is not finite gets a scale of NaN.
  void (*encode_rows)(int64_t rows, int64_t depth, Source in, Sink out);
};

}  // namespace ferrule::cpu::simd
