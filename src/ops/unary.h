#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// An element-wise function of one number.
class Unary final : public Op {
 public:
  enum class Kind : std::uint8_t {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Expm1,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Relu,
    LeakyRelu,        ///< `alpha * x` below zero.
    ThresholdedRelu,  ///< Zero up to `alpha`.
    Sigmoid,
    HardSigmoid,  ///< `clip(alpha * x + beta, 0, 1)`.
    HardSwish,    ///< `x * clip(x / 6 + 1 / 2, 0, 1)`.
    Swish,        ///< `x * sigmoid(alpha * x)`.
    Gelu,         ///< With erf.
    GeluTanh,
    Elu,   ///< `alpha * (exp(x) - 1)` below zero.
    Selu,  ///< `beta` times Elu.
    Celu,  ///< `alpha * (exp(x / alpha) - 1)` below zero.
    Softplus,
    Softsign,
    Mish,
    Shrink,  ///< Zero within `alpha` of zero, and elsewhere `beta` nearer to zero.
  };

  explicit Unary(Kind kind, float alpha = 0, float beta = 0)
      : kind(kind), alpha(alpha), beta(beta) {}

  std::string_view name() const override;
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Kind kind;
  const float alpha;
  const float beta;
};

/// (x, min?, max?). Where min is above max, the result is max. NaN stays NaN.
class Clip final : public Op {
 public:
  std::string_view name() const override { return "Clip"; }
  Arity arity() const override { return {1, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
};

class Not final : public Op {
 public:
  std::string_view name() const override { return "Not"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
};

class IsNaN final : public Op {
 public:
  std::string_view name() const override { return "IsNaN"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
};

/// A float becomes the nearest integer in range after truncation, and NaN becomes zero. An integer
/// that does not fit keeps its low bits. This class and the next have the default `saturate` and
/// `round_mode`: with others, the factories make an operator that no rewrite knows.
class Cast final : public Op {
 public:
  explicit Cast(DataType to) : to(to) {}

  std::string_view name() const override { return "Cast"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const DataType to;
};

/// (x, like): a Cast to the type of `like`.
class CastLike final : public Op {
 public:
  std::string_view name() const override { return "CastLike"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
};

OpPtr make_unary(Unary::Kind kind, const Attributes& attributes);
OpPtr make_bitwise_not(const Attributes& attributes);
OpPtr make_cast(const Attributes& attributes);
OpPtr make_cast_like(const Attributes& attributes);
OpPtr make_is_inf(const Attributes& attributes);

}  // namespace ferrule::ops
