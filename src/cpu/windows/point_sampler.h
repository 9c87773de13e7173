#pragma once

#include "cpu/kernels.h"
#include "cpu/windows/sample_table.h"

// Output points that each combine some pixels of a picture, from anywhere in it.
namespace ferrule::cpu {

/// x [N, C, ...], or a copy with its channels last if that pays for reading so many pixels. The
/// copy lies in the stream's staging memory.
Operand for_sampling(Stream& stream, const Operand& x, double pixels_read);

/// Collects the taps of consecutive points, and computes them a batch at a time. It allocates.
class PointSampler {
 public:
  /// For pictures that lie as in x [N, C, ...], and results whose points and channels lie so far
  /// apart. The combiner is a Sum, a Max or a WeightedMax.
  PointSampler(const simd::Routines& simd, simd::Combiner combiner, const Operand& x,
               int64_t point_stride, int64_t channel_stride);

  /// The next points read picture `index`, and go to `out` and on.
  void start(int64_t index, float* out);

  /// `offset` counts from the picture's first element. A point without taps is zero.
  void add(int64_t offset, float weight) { table_.add(offset, weight); }

  void end_point() {
    table_.end_output();
    if (table_.outputs() == kMostPoints || table_.taps.size() >= kManyTaps) flush();
  }

  /// Writes the points that are waiting. Call it after the last.
  void flush();

 private:
  static constexpr int64_t kMostPoints = 64;
  static constexpr std::size_t kManyTaps = 4096;

  void combine_channels();
  void combine_planes() const;

  const simd::Routines& simd_;
  const Operand& x_;
  int64_t point_stride_;
  int64_t channel_stride_;
  const float* picture_ = nullptr;
  float* out_ = nullptr;  // Where the latest batch goes.
  int64_t done_ = 0;      // Its points, once they are written.
  SampleTable table_;
  std::vector<float> points_;  // A batch with its channels last, unless the results lie so.
};

}  // namespace ferrule::cpu
