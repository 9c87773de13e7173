#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

class Concat final : public Op {
 public:
  explicit Concat(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "Concat"; }
  Arity arity() const override { return {1, Arity::kVariadic}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool moves(std::size_t /*input*/) const override { return true; }

  const int64_t axis;
};

OpPtr make_concat(const Attributes& attributes);

}  // namespace ferrule::ops
