#pragma once

#include <optional>
#include <utility>

#include "ops/elementwise/elementwise.h"
#include "ops/products/fused.h"

// The operators on int8 and uint8 that passes make. No model names them. Their scales are float32.
namespace ferrule::ops {

/// A sum of more products than this may leave 32 bits, where one of floats goes on.
inline constexpr int64_t kMostExactDepth = INT32_MAX / (UINT8_MAX * UINT8_MAX);

/// A convolution or a linear layer on bytes, with what follows it. Without a scale for the weights
/// it gives the int32 sums. With one it gives float32, or bytes if the output has a scale too.
///
/// The weights, their parameters and the bias are constants that are not empty. The weights' scale
/// and the bias are [N], and their zero point has 1 or N elements. The other parameters have one.
/// The residual is as in FusedConv or Linear. Bytes go through the table last, as in LookUp. It is
/// a constant of their own type.
class QuantizedProduct final : public Op {
 public:
  enum Input : std::uint8_t {
    kX,
    kWeights,
    kZero,
    kWeightZero,
    kScale,
    kWeightScale,
    kBias,
    kResidual,
    kOutputScale,
    kOutputZero,
    kTable,
    kInputCount,
  };

  QuantizedProduct(std::optional<Conv> conv, bool transposed, Epilogue epilogue = {})
      : conv(std::move(conv)), transposed(transposed), epilogue(std::move(epilogue)) {}

  std::string_view name() const override { return conv ? "QuantizedConv" : "QuantizedLinear"; }
  Arity arity() const override { return {2, kInputCount}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// The axis of the weights that has the N outputs.
  std::size_t output_axis() const { return conv || transposed ? 0 : 1; }

  const std::optional<Conv> conv;  ///< None for a linear layer.
  const bool transposed;           ///< As in Linear.
  const Epilogue epilogue;
};

/// (a, b, a_zero_point?, b_zero_point?, scale?): a MatMul of two computed matrices of bytes. It
/// gives the int32 sums, or with a scale float32, which no depth overflows. The parameters have one
/// element.
class QuantizedMatMul final : public Op {
 public:
  enum Input : std::uint8_t { kA, kB, kAZero, kBZero, kScale, kInputCount };

  std::string_view name() const override { return "QuantizedMatMul"; }
  Arity arity() const override { return {2, kInputCount}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return inputs[kScale] != DataType::Undefined ? DataType::Float32 : DataType::Int32;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (a, a_scale?, a_zero_point?, b, b_scale?, b_zero_point?, y_scale?, y_zero_point?): an Add or a
/// Mul, and an activation. What has a scale is bytes, and the rest float32. An output with a scale
/// has a zero point too. The parameters have one element.
class QuantizedBinary final : public Op {
 public:
  QuantizedBinary(Function function, Activation activation)
      : function(function), activation(activation) {}

  std::string_view name() const override { return "QuantizedBinary"; }
  Arity arity() const override { return {1, 8}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return inputs[7] != DataType::Undefined ? inputs[7] : DataType::Float32;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Function function;
  const Activation activation;
};

/// (x, scale, zero_point?): a GlobalAveragePool from bytes to float32. The parameters have one
/// element.
class QuantizedAverage final : public Op {
 public:
  std::string_view name() const override { return "QuantizedAverage"; }
  Arity arity() const override { return {2, 3}; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Float32;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (x, table): each byte of x, taken as unsigned, picks one of the table's 256 bytes.
class LookUp final : public Op {
 public:
  static constexpr int64_t kEntries = 256;

  std::string_view name() const override { return "LookUp"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return inputs[1];
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (x, scale, zero_point, table): a QuantizeLinear whose bytes then pick from a constant of 256
/// float32, as in LookUp. The parameters have one element.
class QuantizedLookUp final : public Op {
 public:
  std::string_view name() const override { return "QuantizedLookUp"; }
  Arity arity() const override { return {4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

}  // namespace ferrule::ops
