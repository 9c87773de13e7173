#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Running totals along an axis.
namespace ferrule::ops {

/// (x, axis): CumSum and CumProd.
class Cumulative final : public Op {
 public:
  Cumulative(bool multiplies, const Attributes& attributes);

  std::string_view name() const override { return multiplies ? "CumProd" : "CumSum"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool multiplies;
  const bool exclusive;
  const bool reverse;
};

OpPtr make_cum_prod(const Attributes& attributes);
OpPtr make_cum_sum(const Attributes& attributes);
OpPtr make_log_cum_sum_exp(const Attributes& attributes);

}  // namespace ferrule::ops
