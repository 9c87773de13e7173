#pragma once

#include <utility>
#include <vector>

#include "graph/op.h"

namespace ferrule::ops {

/// (values [N, S, heads, C], weights [N, Q, heads, P], offsets, origins?, factor?, factor?) to
/// [N, Q, heads * C], in float32. For each query, each head samples the values at P points, as a
/// linear GridSample with zeros around does, and gives their weighted sum. The values hold a
/// picture for each level, one after another. No model names it.
///
/// The last four inputs broadcast to the grid, [N, Q, heads, P, 2], which is
/// `offsets * scale * factor * factor + origins * origin_scale + shift`.
class DeformableAttention final : public Op {
 public:
  static constexpr std::size_t kValues = 0;
  static constexpr std::size_t kWeights = 1;
  static constexpr std::size_t kOffsets = 2;
  static constexpr std::size_t kOrigins = 3;
  static constexpr std::size_t kFirstFactor = 4;
  static constexpr std::size_t kInputs = 6;

  static constexpr std::size_t kMaxLevels = 8;
  static constexpr int64_t kMaxPoints = 1024;

  /// All are positive.
  struct Level {
    int64_t height;
    int64_t width;
    int64_t points;
  };

  struct Options {
    std::vector<Level> levels;
    bool has_softmax = false;  ///< Whether the weights first go through one, along the points.
    float scale = 1;
    float origin_scale = 1;
    float shift = 0;

    /// S and P.
    int64_t pixels() const;
    int64_t points() const;
  };

  explicit DeformableAttention(Options options) : options(std::move(options)) {}

  std::string_view name() const override { return "DeformableAttention"; }
  Arity arity() const override { return {kOffsets + 1, kInputs}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Options options;
};

}  // namespace ferrule::ops
