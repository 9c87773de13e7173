#pragma once

#include <span>

#include "cpu/simd/operands.h"

// The loops of reductions and normalisations.
namespace ferrule::cpu::simd {

enum class Fold : std::uint8_t { Sum, Squares, Min, Max, Mean };

struct Softmax {
  int64_t rows;
  int64_t length;
  Source in;
  Sink out;  ///< May be `in`.
  float scale = 1;
  Source mask = {};  ///< Added after scaling, unless null.
  bool zero_nans = false;
};

struct LayerNorm {
  int64_t rows;
  int64_t length;
  Source in;
  Sink out;
  Run scale;
  Run bias;
  float epsilon;
  bool centres = true;  ///< Whether the mean comes off first.
};

struct ReductionRoutines {
  /// The mean of `count` rows: one or more of these, and zeros. Here, as in a `Fold::Mean`, the
  /// mean of equal values is that value.
  void (*average)(std::span<const float* const> rows, int64_t count, int64_t length, float* out);

  /// The sum of some rows in float64, followed by zeros up to whole vectors.
  void (*sum_widely)(std::span<const float* const> rows, int64_t length, double* out);

  /// The fold of each row, or of each column. Neither size is 0, and NaN wins.
  void (*fold_rows)(Fold fold, int64_t rows, int64_t columns, Source in, Sink out);
  void (*fold_columns)(Fold fold, int64_t rows, int64_t columns, Source in, float* out);

  void (*softmax)(const Softmax& softmax);
  void (*log_softmax)(int64_t rows, int64_t length, Source in, Sink out);
  void (*layer_norm)(const LayerNorm& norm);
};

}  // namespace ferrule::cpu::simd
