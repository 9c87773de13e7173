#pragma once

#include <array>

#include "graph/op.h"

namespace ferrule::ops {

/// x [N, C, H, W] to [N, count * C, H, W], in float32: the results of `count` MaxPools in a row,
/// joined along the channels. Each keeps the picture's size. No model names it.
class MaxPoolSeries final : public Op {
 public:
  /// The most that `count` times a radius may be.
  static constexpr int64_t kMaxReach = 8;

  MaxPoolSeries(int64_t count, std::array<int64_t, 2> radii) : count(count), radii(radii) {}

  std::string_view name() const override { return "MaxPoolSeries"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t count;
  const std::array<int64_t, 2> radii;  ///< From a window's centre to its edge: down, and across.
};

}  // namespace ferrule::ops
