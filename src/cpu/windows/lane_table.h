#pragma once

#include "cpu/windows/sample_table.h"

namespace ferrule::cpu {

/// A SampleTable as a LanePass reads it, for a row of pixels that have `channels` elements each.
class LaneTable {
 public:
  /// The row has `inputs` pixels, and a vector has `lanes` elements.
  LaneTable(const SampleTable& table, int64_t inputs, int64_t channels, int64_t lanes);

  /// It has no rows yet.
  simd::LanePass pass() const;

  /// Whether a LanePass suits such rows: vectors of channels would be mostly empty, and the table
  /// is not too large.
  static bool suits(const SampleTable& table, int64_t inputs, int64_t channels, int64_t lanes);

 private:
  simd::Combiner combiner_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  std::vector<int64_t> firsts_;
  std::vector<int64_t> windows_;
  std::vector<std::int32_t> places_;
  std::vector<float> weights_;
  std::vector<float> divisors_;
};

}  // namespace ferrule::cpu
