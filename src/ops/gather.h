#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

// In all of these an index may count from the end, and one that is out of range is an error.

/// (x, indices): whole slices along an axis.
class Gather final : public Op {
 public:
  explicit Gather(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "Gather"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
  bool moves(std::size_t input) const override { return input == 0; }

  const int64_t axis;
};

OpPtr make_gather(const Attributes& attributes);
OpPtr make_gather_elements(const Attributes& attributes);
OpPtr make_gather_nd(const Attributes& attributes);
OpPtr make_scatter_elements(const Attributes& attributes);
OpPtr make_scatter_nd(const Attributes& attributes);

}  // namespace ferrule::ops
