#pragma once

#include <array>
#include <utility>

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/windows/conv.h"

namespace ferrule {
struct Node;
}

// Operators on integers that stand for `scale * (integer - zero_point)`. No sum saturates.
namespace ferrule::ops {

constexpr bool is_byte(DataType type) { return type == DataType::Int8 || type == DataType::UInt8; }

/// (x, scale, zero_point?), whose parameters are for the tensor, per index of an axis, or per
/// block along it.
class Scaling : public Op {
 public:
  explicit Scaling(const Attributes& attributes = {});

  Arity arity() const final { return {2, 3}; }
  void infer(InputFacts inputs, OutputFacts outputs) const final;

  const int64_t axis;
  const int64_t block;  ///< 0 for none.

 protected:
  /// The parameter in a shape that broadcasts to x.
  Tensor spread(const Tensor& parameter, const Tensor& x) const;

  const DataType type_;  // Of the output, if it is stated.
};

/// To an integer type, halves round to even and NaN gives the zero point.
class QuantizeLinear final : public Scaling {
 public:
  explicit QuantizeLinear(const Attributes& attributes = {});

  std::string_view name() const override { return "QuantizeLinear"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const DataType precision;  ///< Undefined for that of the scale.
  const bool saturate;       ///< For the 8-bit floats. All other types always do.
};

class DequantizeLinear final : public Scaling {
 public:
  using Scaling::Scaling;

  std::string_view name() const override { return "DequantizeLinear"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// Whether it is a QuantizeLinear or a DequantizeLinear between float32 and bytes, with float32
/// scales.
bool is_between_floats_and_bytes(const Node& node);

/// Whether it also has just one scale and at most one zero point.
bool is_per_tensor_bytes(const Node& node);

/// Whether it is omitted, or has one element in every run.
bool is_single(const Fact* parameter);

/// x to (y, scale, zero_point). NaN does not count for the range, and zeros have a scale of 1.
class DynamicQuantizeLinear final : public Op {
 public:
  std::string_view name() const override { return "DynamicQuantizeLinear"; }
  Arity arity() const override { return {1, 1, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// The scale and the zero point for a range that includes zero.
  static std::pair<float, std::uint8_t> parameters(float low, float high);
};

/// A convolution of integers, whose weights may have parameters per output channel.
class IntegerConv : public Op {
 public:
  explicit IntegerConv(Conv conv) : conv(std::move(conv)) {}

  const Conv conv;

 protected:
  /// Both take (x, weights, x_zero_point?, w_zero_point?, bias?).
  void infer_sums(const std::array<const Fact*, 5>& inputs, OutputFacts outputs) const;
  Tensor sums(const std::array<Tensor, 5>& inputs) const;
};

/// (x, weights, x_zero_point?, w_zero_point?).
class ConvInteger final : public IntegerConv {
 public:
  using IntegerConv::IntegerConv;

  std::string_view name() const override { return "ConvInteger"; }
  Arity arity() const override { return {2, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (x, x_scale, x_zero_point, weights, w_scale, w_zero_point, y_scale, y_zero_point, bias?).
class QLinearConv final : public IntegerConv {
 public:
  using IntegerConv::IntegerConv;

  std::string_view name() const override { return "QLinearConv"; }
  Arity arity() const override { return {8, 9}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// The inputs are those of QLinearConv, less the bias. The parameters are for a whole operand, for
/// each row of the first and of the output, or for each column of the second.
class QLinearMatMul final : public Op {
 public:
  std::string_view name() const override { return "QLinearMatMul"; }
  Arity arity() const override { return {8}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// A scale or a zero point as a scalar, or as a list with `inner` axes of size 1 behind it.
Tensor along(const Tensor& parameter, std::size_t inner);

OpPtr make_conv_integer(const Attributes& attributes);
OpPtr make_dequantize_linear(const Attributes& attributes);
OpPtr make_dynamic_quantize_linear(const Attributes& attributes);
OpPtr make_q_linear_conv(const Attributes& attributes);
OpPtr make_q_linear_mat_mul(const Attributes& attributes);
OpPtr make_quantize_linear(const Attributes& attributes);

}  // namespace ferrule::ops
