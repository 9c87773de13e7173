#pragma once

#include <cstddef>
#include <span>

#include "cpu/simd/operands.h"
#include "ferrule/data_type.h"

// The loops of reductions and normalisations.
namespace ferrule::cpu::simd {

/// Lines of one length, which lie as the rows or as the columns of a matrix. No size is 0.
struct Lines {
  static constexpr int64_t kMostLines = 512;

  template <class T>
  Rows<T> matrix() const {
    return {reinterpret_cast<T*>(data), stride};
  }

  DataType type;
  int64_t count;
  int64_t length;
  bool are_columns;
  std::byte* data;
  int64_t stride;  ///< Between the rows of the matrix, in elements.
};

/// How a line becomes one number. `Sizes` sums absolute values. NaN wins a Min and a Max.
enum class Fold : std::uint8_t { Sum, Squares, Sizes, Product, Min, Max, LogSumExp };

/// Whether its results have 64 bits, whatever the elements have. There a sum of equal float32s is
/// exact, and none overflows or drifts.
constexpr bool widens(Fold fold) { return fold <= Fold::Product; }

/// How a line becomes another. L1 and L2 divide by that norm, unless it is zero.
enum class Rescale : std::uint8_t { Softmax, LogSoftmax, L1, L2 };

struct Moments {
  double count;
  double mean;
  double squares;  ///< Of the distances from the mean.
};

/// For each line, the terms of `(x - centre) * factor + offset`.
struct LineScales {
  float centres[Lines::kMostLines];
  float factors[Lines::kMostLines];
  float offsets[Lines::kMostLines];
};

/// `x / (bias + alpha * squares)^beta`, with the squares of x and of so many neighbours.
struct LocalResponse {
  int64_t before;
  int64_t after;
  double alpha;
  double beta;
  double bias;
};

struct Softmax {
  int64_t rows;
  int64_t length;
  Source in;
  Sink out;  ///< May be `in`.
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

  /// Unless null, each gets a number for each row.
  Sink means = {};
  Sink inverse_deviations = {};
};

struct ReductionRoutines {
  /// The mean of `count` rows: one or more of these, and zeros. The mean of equal values is that
  /// value.
  void (*average)(std::span<const float* const> rows, int64_t count, int64_t length, float* out);

  /// The Sum, Min or Max of each row or column, in float32, for use within other kernels.
  void (*fold_rows)(Fold fold, int64_t rows, int64_t columns, Source in, Sink out);
  void (*fold_columns)(Fold fold, int64_t rows, int64_t columns, Source in, float* out);

  void (*layer_norm)(const LayerNorm& norm);

  /// For float32 and float64; for int32 and int64 but for LogSumExp; and the Min and Max of bytes.
  /// `totals` has room for kMostLines.
  void (*fold)(Fold fold, const Lines& in, void* totals);

  /// `out = in * factor`, or the root of that.
  void (*narrow)(int64_t length, const double* in, double factor, bool takes_root, float* out);

  /// The running Sum or Product of floats or integers of 32 or 64 bits.
  void (*accumulate)(Fold fold, bool is_exclusive, const Lines& in, const Lines& out);

  /// For float32 and float64. `out` may be `in`.
  void (*rescale)(Rescale rescale, const Lines& in, const Lines& out);

  // These are for float32, and sum in float64.
  void (*moments)(const Lines& in, Moments* out);
  void (*scale_lines)(const LineScales& scales, const Lines& in, const Lines& out);

  /// For columns. The power must lie well within the range of float64.
  void (*local_response)(const LocalResponse& response, const Lines& in, const Lines& out);

  /// `out = weights in' + biases`. `weights` and `out` have a row for each bias.
  void (*weigh_rows)(int64_t rows, int64_t length, Source in, std::span<const double> biases,
                     const double* weights, Rows<double> out);
};

}  // namespace ferrule::cpu::simd
