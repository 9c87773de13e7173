#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// An element-wise function of two tensors that broadcast, with the type of the first. Integers
/// wrap around, their division truncates, and their division by zero is an error.
class Binary final : public Op {
 public:
  enum class Kind : std::uint8_t {
    Add,
    Sub,
    Mul,
    Div,
    Pow,   ///< The exponent may have another type.
    Mod,   ///< With the sign of the divisor.
    FMod,  ///< With the sign of the dividend.
    PRelu,
    And,
    Or,
    Xor,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    ShiftLeft,
    ShiftRight,
  };

  explicit Binary(Kind kind) : kind(kind) {}

  std::string_view name() const override;
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Kind kind;
};

class Compare final : public Op {
 public:
  enum class Kind : std::uint8_t { Equal, Less, LessOrEqual, Greater, GreaterOrEqual };

  explicit Compare(Kind kind) : kind(kind) {}

  std::string_view name() const override;
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Kind kind;
};

/// An element-wise function of any number of tensors that broadcast. Min and Max keep NaN.
class Variadic final : public Op {
 public:
  enum class Kind : std::uint8_t { Sum, Mean, Min, Max };

  explicit Variadic(Kind kind) : kind(kind) {}

  std::string_view name() const override;
  Arity arity() const override { return {1, Arity::kVariadic}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Kind kind;
};

/// (condition, if_true, if_false), which broadcast.
class Where final : public Op {
 public:
  std::string_view name() const override { return "Where"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;
};

OpPtr make_bit_shift(const Attributes& attributes);
OpPtr make_mod(const Attributes& attributes);

}  // namespace ferrule::ops
