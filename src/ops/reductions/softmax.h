#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// An operator that rescales each lane of a tensor along an axis.
class LaneOp : public Op {
 public:
  explicit LaneOp(int64_t axis, bool flatten = false) : axis(axis), flatten(flatten) {}

  DataType output_type(InputTypes inputs, std::size_t index) const final;
  void infer(InputFacts inputs, OutputFacts outputs) const final;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final;

  const int64_t axis;

  /// Whether a lane spans all the axes from `axis` on, as before opset 13.
  const bool flatten;

 private:
  /// For a lane that is not empty.
  virtual void rescale(std::span<double> lane) const = 0;
};

class Softmax final : public LaneOp {
 public:
  using LaneOp::LaneOp;
  std::string_view name() const override { return "Softmax"; }

 private:
  void rescale(std::span<double> lane) const override;
};

class LogSoftmax final : public LaneOp {
 public:
  using LaneOp::LaneOp;
  std::string_view name() const override { return "LogSoftmax"; }

 private:
  void rescale(std::span<double> lane) const override;
};

OpPtr make_hardmax(const Attributes& attributes);
OpPtr make_log_softmax(const Attributes& attributes);
OpPtr make_softmax(const Attributes& attributes);

}  // namespace ferrule::ops
