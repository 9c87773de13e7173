#pragma once

#include <limits>

#include "cpu/simd/scheme.h"

namespace ferrule::cpu::simd {

/// A softmax so far: the largest score, and the sum of `exp(score - most)`.
struct RunningSoftmax {
  float most;
  float total;
};

inline constexpr float kHiddenScore = -std::numeric_limits<float>::infinity();
inline constexpr RunningSoftmax kNoScores{kHiddenScore, 0};

/// The products of some queries with one more block of keys. They become their shares of all the
/// keys so far, and what the earlier keys have contributed shrinks to match. A query whose total is
/// NaN or zero gets shares of zero.
struct ScoreBlock {
  int64_t rows;
  int64_t keys;
  Sink scores;
  float scale;
  float cap;    ///< 0 for none.
  Source mask;  ///< Null for none.

  /// Row `r` sees the keys from `begin + r` up to `end + r`.
  int64_t begin;
  int64_t end;

  RunningSoftmax* running;
  int64_t width = 0;  ///< Of the contributions; 0 if there are none yet.
  Sink contributed = {};
};

struct AttentionRoutines {
  void (*weigh)(const ScoreBlock& block);

  /// From float16 or bfloat16.
  void (*widen)(int64_t rows, int64_t columns, Rows<const std::uint16_t> in, bool is_float16,
                Sink out);
};

}  // namespace ferrule::cpu::simd
