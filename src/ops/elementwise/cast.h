#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// A float becomes the nearest integer in range after truncation, and NaN becomes zero. An integer
/// that does not fit keeps its low bits. This class and the next have the default `saturate` and
/// `round_mode`: with others, the factories make an operator that no rewrite knows.
class Cast final : public Op {
 public:
  explicit Cast(DataType to) : to(to) {}

  std::string_view name() const override { return "Cast"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const DataType to;
};

/// (x, like): a Cast to the type of `like`.
class CastLike final : public Op {
 public:
  std::string_view name() const override { return "CastLike"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

OpPtr make_cast(const Attributes& attributes);
OpPtr make_cast_like(const Attributes& attributes);

}  // namespace ferrule::ops
