#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// ArgMax and ArgMin. NaN wins in both, as it does in ReduceMax and ReduceMin.
class ArgExtreme final : public Op {
 public:
  ArgExtreme(bool largest, const Attributes& attributes);

  std::string_view name() const override { return largest ? "ArgMax" : "ArgMin"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool largest;
  const int64_t axis;
  const bool keep_dims;
  const bool select_last;
};

/// (x, k) to (values, indices), always sorted. Of equal values the lower index comes first, and NaN
/// counts as larger than any number.
class TopK final : public Op {
 public:
  TopK(int64_t axis, bool largest) : axis(axis), largest(largest) {}

  std::string_view name() const override { return "TopK"; }
  Arity arity() const override { return {2, 2, 2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  const int64_t axis;
  const bool largest;
};

OpPtr make_arg_max(const Attributes& attributes);
OpPtr make_arg_min(const Attributes& attributes);
OpPtr make_top_k(const Attributes& attributes);

}  // namespace ferrule::ops
