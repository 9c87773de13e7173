#pragma once

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/reductions/softmax.h"

// The normalisations that have no scale and no bias.
namespace ferrule::ops {

/// Divides each lane by its norm, unless that is zero.
class LpNormalization final : public LaneOp {
 public:
  LpNormalization(int64_t axis, int64_t p);

  std::string_view name() const override { return "LpNormalization"; }

  const int64_t p;  ///< 1 or 2.

 private:
  void rescale(std::span<double> lane) const override;
};

/// `x / (bias + alpha * squares)^beta`, with the squares of `size` channels around x.
class Lrn final : public Op {
 public:
  explicit Lrn(const Attributes& attributes);

  std::string_view name() const override { return "LRN"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t size;
  const double alpha;  ///< The attribute, divided by the size.
  const double beta;
  const double bias;
};

/// `(x - mean) / (deviation + epsilon)`.
class MeanVarianceNormalization final : public Op {
 public:
  explicit MeanVarianceNormalization(const Attributes& attributes);

  std::string_view name() const override { return "MeanVarianceNormalization"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// In ascending order. The default is those of 0, 2 and 3 that x has, and an empty list means
  /// all.
  AxisOrder axes_for(std::size_t rank) const;

  const double epsilon;

 private:
  std::optional<Shape> axes_;
};

OpPtr make_lp_normalization(const Attributes& attributes);
OpPtr make_lrn(const Attributes& attributes);
OpPtr make_mean_variance_normalization(const Attributes& attributes);

}  // namespace ferrule::ops
