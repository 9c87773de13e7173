#pragma once

#include "cpu/simd/scheme.h"

namespace ferrule::cpu::simd {

/// How weights of 4 or 8 bits lie in memory: as strips, each one vector of columns wide. For each
/// block, a strip has a vector of scales, one of zero points if there are any, and one of words for
/// each 32 bits of the depth. In a word of 4-bit codes, the first four are in the bytes' low
/// halves.
///
/// Memory serves several streams faster than one. So the strips are dealt out to kStreams parts of
/// the matrix, and a product of few rows reads one from each part at once.
struct Strips {
  static constexpr int64_t kStreams = 4;

  /// Where a strip starts, in words.
  int64_t start(int64_t strip) const {
    return (((strip % kStreams) * per_stream) + (strip / kStreams)) * size;
  }

  int64_t depth;
  int64_t block;  ///< A multiple of 16.
  int64_t bits;
  bool has_zeros;

  /// Whether scales and zero points are float16. A scale is then multiplied by `factor`.
  bool has_halves = false;
  float factor = 1;

  int64_t header_size = 0;  ///< The words ahead of a block's codes.
  int64_t size = 0;         ///< The words of a strip.
  int64_t per_stream = 0;
};

/// `out = bias + left strips`, for so few rows that the weights are best read as they lie.
struct StripProduct {
  int64_t rows;
  int64_t begin;  ///< The columns to compute. The first starts a strip.
  int64_t end;
  Source left;
  const float* strips;
  const float* bias;  ///< Padded to whole vectors.
  Sink out;
};

/// What multiplies strips in one format. That is Format::Blocks if their block is a multiple of
/// kBlockDepth, or else Format::Floats.
struct StripScheme {
  /// Turns a stretch of a strip's depth into its part of a panel. The stretch starts at a multiple
  /// of kBlockDepth, and may be written up to the next such multiple past its end.
  void (*expand)(const Strips& layout, const float* strip, int64_t begin, int64_t end, Sink panel);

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
