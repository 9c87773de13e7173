#pragma once

#include "cpu/simd/operands.h"

// The loops of pools and resampling: each output combines a few inputs, which a table names.
namespace ferrule::cpu::simd {

/// How an output's taps are combined. NaN wins a maximum.
enum class Combiner : std::uint8_t {
  Pick,  ///< The bits of its one tap.
  Sum,   ///< Of the taps times their weights.
  Mean,  ///< That over a divisor. Equal taps whose weights add up to it give their own value.
  Norm,  ///< The Euclidean norm, without weights.
  Max,   ///< Without weights.
  WeightedMax,
};

struct SampleTap {
  int64_t index;
  float weight;
};

/// Combines rows of consecutive elements, in each of several blocks. No taps give zeros.
struct RowPass {
  Combiner combiner;
  int64_t outputs;
  const int64_t* bounds;  ///< Output `o` has the taps from `bounds[o]` up to `bounds[o + 1]`.
  const SampleTap* taps;
  const float* divisors;  ///< One for each output of a Mean.

  int64_t length;
  Sink out;

  const void* in;
  int64_t in_stride;
  int64_t first_index = 0;  ///< That of the row at `in`.

  int64_t blocks = 1;
  int64_t in_block_stride = 0;
  int64_t out_block_stride = 0;

  /// Bytes are always combined as a Sum. Signed ones have a `flip` of 128.
  bool reads_bytes = false;
  std::uint8_t flip = 0;
};

/// Combines elements within each row. The outputs come in groups of at most a vector. For each
/// tap, a group picks its inputs from a window of two vectors. Not for a WeightedMax.
struct LanePass {
  Combiner combiner;
  int64_t inputs;  ///< The windows lie within so many, or else they all start at 0.
  int64_t outputs;
  int64_t groups;
  int64_t taps;
  const int64_t* firsts;       ///< [group]: its first output.
  const int64_t* windows;      ///< [group][tap]: where the window starts.
  const std::int32_t* places;  ///< [group][tap][lane]: in the window.
  const float* weights;        ///< [group][tap][lane]. Zero marks a repeat, which does not count.
  const float* divisors;       ///< For a Mean: one for each output, and a vector more.

  int64_t rows = 0;
  Source in = {};
  Sink out = {};
};

struct SamplingRoutines {
  void (*combine_rows)(const RowPass& pass);
  void (*combine_lanes)(const LanePass& pass);

  /// Adds each row's sum of `byte ^ flip` to `sums`.
  void (*sum_byte_rows)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                        std::uint8_t flip, double* sums);
};

}  // namespace ferrule::cpu::simd
