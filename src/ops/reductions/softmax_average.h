#pragma once

#include "graph/op.h"

namespace ferrule::ops {

/// (logits, values [K]), in float32: the average of the values, weighted by the softmax of each
/// lane of K logits. The lanes' axis stays, with size 1. Detectors find distances so. No model
/// names it.
class SoftmaxAverage final : public Op {
 public:
  explicit SoftmaxAverage(std::size_t axis) : axis(axis) {}

  std::string_view name() const override { return "SoftmaxAverage"; }
  Arity arity() const override { return {2}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const std::size_t axis;
};

}  // namespace ferrule::ops
