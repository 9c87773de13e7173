#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// NumPy's `matmul`: the leading axes broadcast, and an operand may be a vector.
class MatMul final : public Op {
 public:
  std::string_view name() const override { return "MatMul"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (a [..., K], b [K, N], c?): `alpha * a b + beta * c`, where c broadcasts to the product and does
/// not count if beta is zero. A transposition swaps the last two axes, if there are two.
class Gemm final : public Op {
 public:
  Gemm(float alpha, float beta, bool transpose_a, bool transpose_b)
      : alpha(alpha), beta(beta), transpose_a(transpose_a), transpose_b(transpose_b) {}

  std::string_view name() const override { return "Gemm"; }
  Arity arity() const override { return {2, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const float alpha;
  const float beta;
  const bool transpose_a;
  const bool transpose_b;
};

OpPtr make_gemm(const Attributes& attributes);
OpPtr make_mat_mul_integer(const Attributes& attributes);

}  // namespace ferrule::ops
