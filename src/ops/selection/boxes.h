#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that take boxes in a picture.
namespace ferrule::ops {

/// (boxes [N, B, 4], scores [N, C, B], limit?, iou_threshold?, score_threshold?) to rows of
/// (batch, class, box). Of equal scores the lower index comes first, and NaN is never selected.
class NonMaxSuppression final : public EagerOp {
 public:
  explicit NonMaxSuppression(bool centered) : centered(centered) {}

  std::string_view name() const override { return "NonMaxSuppression"; }
  Arity arity() const override { return {2, 5}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& workers) const override;

  const bool centered;
};

/// The same inputs to (rows, count): as many rows as there can be, and a list of how many are
/// used. The others may hold anything. A pass makes it, and no model names it.
class PaddedNonMaxSuppression final : public Op {
 public:
  explicit PaddedNonMaxSuppression(bool centered) : centered(centered) {}

  std::string_view name() const override { return "PaddedNonMaxSuppression"; }
  Arity arity() const override { return {2, 5, 2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 2; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool centered;
};

/// TensorRT's plugin: (boxes [N, B, 4] or [N, B, 1 or C, 4], scores [N, B, C], anchors [1 or N, B,
/// 4]?) to (counts [N, 1], corners [N, K, 4], scores [N, K], classes [N, K]), padded with zeros.
OpPtr make_efficient_nms(const Attributes& attributes);

OpPtr make_non_max_suppression(const Attributes& attributes);

}  // namespace ferrule::ops
