#pragma once

#include <span>
#include <vector>

#include "cpu/simd/sampling.h"

namespace ferrule::cpu {

using std::int64_t;

/// Tables with more taps are left to the plain kernels: for one output, since a long sum of floats
/// drifts, and in all.
inline constexpr int64_t kMostTapsOfOutput = 1024;
inline constexpr int64_t kMostTapsOfTable = int64_t{1} << 22;

/// The inputs that each of a series of outputs combines.
struct SampleTable {
  explicit SampleTable(simd::Combiner combiner) : combiner(combiner) {}

  void add(int64_t index, float weight) {
    // Field by field, since a copy of the whole would wait for both to be stored.
    simd::SampleTap& tap = taps.emplace_back();
    tap.index = index;
    tap.weight = weight;
  }

  /// Gives the next output the taps that were added since the last.
  void end_output() { bounds.push_back(std::ssize(taps)); }

  int64_t outputs() const { return std::ssize(bounds) - 1; }

  std::span<const simd::SampleTap> taps_of(int64_t first, int64_t count = 1) const {
    return {taps.data() + bounds[first], taps.data() + bounds[first + count]};
  }

  simd::Combiner combiner;
  std::vector<int64_t> bounds{0};
  std::vector<simd::SampleTap> taps;
  std::vector<float> divisors;  ///< One for each output of a Mean.
};

}  // namespace ferrule::cpu
