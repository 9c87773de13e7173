#include "ops/quantized.h"

#include "graph/evaluate.h"
#include "ops/conv.h"
#include "ops/loops.h"
#include "ops/matmul.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

using enum DataType;

Tensor converted(const Tensor& x, DataType type) {
  if (x.type() == type) return x;
  Tensor result = Tensor::uninitialized(type, x.shape());
  convert(x, result);
  return result;
}

Tensor or_zero(const Tensor& tensor) { return tensor ? tensor : Tensor(UInt8, {}); }

/// `x - zero_point` in float64, which holds any sum of products of 8-bit integers exactly.
Tensor centered(const Tensor& x, const Tensor& zero_point) {
  Tensor result = Tensor::uninitialized(Float64, x.shape());
  zip<double>(x, or_zero(zero_point), result, std::minus<>());
  return result;
}

/// Rounds halves to even, shifts and saturates. NaN gives the zero point.
void round_into(const Tensor& x, const Tensor& zero_point, Tensor& y) {
  zip<double>(x, or_zero(zero_point), y, [](double value, double zero) {
    return std::isnan(value) ? zero : std::rint(value) + zero;
  });
}

/// A scale or zero point that broadcasts along an axis with `inner` axes behind it.
Tensor along(const Tensor& parameter, std::size_t inner) {
  if (!parameter) return {};
  if (parameter.size() == 1) return parameter.reshaped({});
  Shape shape(inner + 1, 1);
  shape[0] = std::ssize(parameter);
  return parameter.reshaped(shape);
}

bool may_be_one(const Fact& fact) { return !differs(product(fact.dims()), 1); }

void expect_one_or(const Fact* fact, const Dim& count, std::string_view what) {
  if (fact != nullptr && !may_be_one(*fact)) expect_shape(fact, {count}, what);
}

DataType expect_bytes(DataType type, DataType zero_point, std::string_view what) {
  if (type != Int8 && type != UInt8)
    invalid("{}: expected int8 or uint8, got {}", what, type_name(type));
  return common_type(std::array{type, zero_point}, Types::Integer);
}

DataType optional_type(const Attributes& attributes, std::string_view name, Types allowed) {
  const auto number = attributes.get<int64_t>(name, 0);
  return number == 0 ? Undefined : expect_type(to_data_type(number), allowed, name);
}

/// (x, scale, zero_point?), whose parameters are for the tensor, per index of an axis, or per
/// block.
class Scaling : public Op {
 public:
  explicit Scaling(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", 1)),
        block_(bounded(attributes, "block_size", 0, 0)) {}

  Arity arity() const final { return {2, 3}; }

  void infer(InputFacts inputs, OutputFacts outputs) const final {
    outputs[0].shape = inputs[0]->shape;
    for (const std::size_t i : {1, 2}) {
      if (inputs[i] == nullptr || may_be_one(*inputs[i])) continue;
      Dims shape = inputs[0]->dims();
      Dim& size = shape[resolve_axis(axis_, shape.size())];
      if (block_ > 0) size = floor_divide(size + (block_ - 1), block_);
      expect_shape(inputs[i], block_ > 0 ? shape : Dims{size}, i == 1 ? "scale" : "zero_point");
    }
  }

 protected:
  /// The parameter in a shape that broadcasts to x.
  Tensor spread(const Tensor& parameter, const Tensor& x) const {
    if (!parameter || parameter.size() == 1) return along(parameter, 0);
    const std::size_t axis = resolve_axis(axis_, x.shape().size());
    if (block_ == 0) return along(parameter, x.shape().size() - 1 - axis);
    std::vector<int64_t> blocks(x.shape()[axis]);
    for (int64_t i = 0; i < std::ssize(blocks); ++i) blocks[i] = i / block_;
    return take(parameter, axis, blocks);
  }

 private:
  int64_t axis_;
  int64_t block_;
};

class QuantizeLinear final : public Scaling {
 public:
  explicit QuantizeLinear(const Attributes& attributes)
      : Scaling(attributes),
        type_(optional_type(attributes, "output_dtype", Types::Integer)),
        precision_(optional_type(attributes, "precision", Types::Float)) {}

  std::string_view name() const override { return "QuantizeLinear"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Number, "input");
    expect_type(inputs[1], Types::Number, "scale");
    expect_type(inputs[2], Types::Integer, "zero_point");
    if (type_ != Undefined) return common_type(std::array{type_, inputs[2]}, Types::Integer);
    return inputs[2] != Undefined ? inputs[2] : UInt8;
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    Tensor x = inputs[0];
    Tensor scale = inputs[1];
    if (precision_ != Undefined) {
      x = converted(x, precision_);
      scale = converted(scale, precision_);
    }
    // The quotient is rounded to the scale's type first, which decides what counts as a half.
    Tensor quotient =
        Tensor::uninitialized(is_float(scale.type()) ? scale.type() : Float64, x.shape());
    zip<double>(x, spread(scale, x), quotient, std::divides<>());
    round_into(quotient, spread(inputs[2], x), outputs[0]);
  }

 private:
  DataType type_;
  DataType precision_;
};

class DequantizeLinear final : public Scaling {
 public:
  explicit DequantizeLinear(const Attributes& attributes)
      : Scaling(attributes), type_(optional_type(attributes, "output_dtype", Types::Float)) {}

  std::string_view name() const override { return "DequantizeLinear"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(std::array{inputs[0], inputs[2]}, Types::Integer);
    expect_type(inputs[1], Types::Float, "scale");
    return type_ != Undefined ? type_ : inputs[1];
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    const Tensor& x = inputs[0];
    zip<double>(centered(x, spread(inputs[2], x)), spread(inputs[1], x), outputs[0],
                std::multiplies<>());
  }

 private:
  DataType type_;
};

/// x to (y, scale, zero_point). NaN does not count for the range, and zeros have a scale of 1.
class DynamicQuantizeLinear final : public Op {
 public:
  std::string_view name() const override { return "DynamicQuantizeLinear"; }
  Arity arity() const override { return {1, 1, 3}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    if (inputs[0] != Float32) invalid("input: expected float32, got {}", type_name(inputs[0]));
    return index == 1 ? Float32 : UInt8;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    for (Fact& output : outputs) output.shape.emplace();
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    float low = 0;
    float high = 0;
    for (const float x : inputs[0].data<float>()) {
      low = std::min(low, x);
      high = std::max(high, x);
    }
    const float scale = high == low ? 1 : (high - low) / 255;
    const auto saturated = [](float x) {
      return static_cast<std::uint8_t>(x > 0 ? std::min(x, 255.0F) : 0);
    };
    const std::uint8_t zero = saturated(std::rint(-low / scale));
    std::ranges::transform(
        inputs[0].data<float>(), outputs[0].data<std::uint8_t>().begin(), [&](float x) {
          return std::isnan(x) ? zero : saturated(std::rint(x / scale) + static_cast<float>(zero));
        });
    if (outputs.size() > 1) outputs[1].data<float>()[0] = scale;
    if (outputs.size() > 2) outputs[2].data<std::uint8_t>()[0] = zero;
  }
};

/// The type rule of (a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point).
DataType requantized_type(InputTypes inputs) {
  expect_bytes(inputs[0], inputs[2], "input");
  expect_bytes(inputs[3], inputs[5], "weights");
  common_type(std::array{inputs[1], inputs[4], inputs[6]}, Types::Float);
  return expect_bytes(inputs[7], Undefined, "y_zero_point");
}

/// Fills y from exact sums, which it overwrites, and parameters that broadcast to them.
void requantize(Tensor sums, const Tensor& a_scale, const Tensor& b_scale, const Tensor& y_scale,
                const Tensor& y_zero_point, Tensor& y) {
  zip<double>(sums, a_scale, sums, std::multiplies<>());
  zip<double>(sums, b_scale, sums, std::multiplies<>());
  zip<double>(sums, y_scale, sums, std::divides<>());
  round_into(sums, y_zero_point, y);
}

/// A convolution of integers, whose weights may have parameters per output channel.
class IntegerConv : public Op {
 public:
  explicit IntegerConv(const Attributes& attributes) : conv_(make_conv(attributes)) {}

 protected:
  /// Both take (x, weights, x_zero_point?, w_zero_point?, bias?).
  void infer_sums(const std::array<const Fact*, 5>& inputs, OutputFacts outputs) const {
    conv_->infer(std::array{inputs[0], inputs[1], inputs[4]}, outputs);
    expect_scalar(inputs[2], "x_zero_point");
    expect_one_or(inputs[3], inputs[1]->dims()[0], "w_zero_point");
  }

  Tensor sums(const std::array<Tensor, 5>& inputs) const {
    return evaluate(*conv_, {centered(inputs[0], along(inputs[2], 0)),
                             centered(inputs[1], along(inputs[3], inputs[1].shape().size() - 1)),
                             inputs[4] ? converted(inputs[4], Float64) : Tensor()})[0];
  }

 private:
  OpPtr conv_;
};

class ConvInteger final : public IntegerConv {
 public:
  using IntegerConv::IntegerConv;

  std::string_view name() const override { return "ConvInteger"; }
  Arity arity() const override { return {2, 4}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_bytes(inputs[0], inputs[2], "input");
    expect_bytes(inputs[1], inputs[3], "weights");
    return Int32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    infer_sums({inputs[0], inputs[1], inputs[2], inputs[3]}, outputs);
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    // Through int64, so that a sum wraps around as in MatMulInteger.
    convert(converted(sums({inputs[0], inputs[1], inputs[2], inputs[3]}), Int64), outputs[0]);
  }
};

class QLinearConv final : public IntegerConv {
 public:
  using IntegerConv::IntegerConv;

  std::string_view name() const override { return "QLinearConv"; }
  Arity arity() const override { return {8, 9}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[8], Types::Index, "bias");
    return requantized_type(inputs);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    infer_sums({inputs[0], inputs[3], inputs[2], inputs[5], inputs[8]}, outputs);
    expect_scalar(inputs[1], "x_scale");
    expect_one_or(inputs[4], inputs[3]->dims()[0], "w_scale");
    expect_scalar(inputs[6], "y_scale");
    expect_scalar(inputs[7], "y_zero_point");
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    requantize(sums({inputs[0], inputs[3], inputs[2], inputs[5], inputs[8]}), along(inputs[1], 0),
               along(inputs[4], inputs[3].shape().size() - 2), along(inputs[6], 0),
               along(inputs[7], 0), outputs[0]);
  }
};

/// The parameters are for a whole operand, for each row of a and y, or for each column of b.
class QLinearMatMul final : public Op {
 public:
  std::string_view name() const override { return "QLinearMatMul"; }
  Arity arity() const override { return {8}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return requantized_type(inputs);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    MatMul().infer(std::array{inputs[0], inputs[3]}, outputs);
    const bool has_vector = inputs[0]->rank() == 1 || inputs[3]->rank() == 1;
    const auto check = [&](const Fact* parameter, Dims shape, bool per_row, std::string_view what) {
      if (has_vector || may_be_one(*parameter)) return expect_scalar(parameter, what);
      if (parameter->rank() == 1)
        return expect_shape(parameter, {shape.end()[per_row ? -2 : -1]}, what);
      shape.end()[per_row ? -1 : -2] = 1;
      expect_broadcasts_to(parameter, shape, what);
    };
    for (const std::size_t i : {0, 1}) {
      check(inputs[1 + i], inputs[0]->dims(), true, i == 0 ? "a_scale" : "a_zero_point");
      check(inputs[4 + i], inputs[3]->dims(), false, i == 0 ? "b_scale" : "b_zero_point");
      check(inputs[6 + i], outputs[0].dims(), true, i == 0 ? "y_scale" : "y_zero_point");
    }
  }

  void compute(Inputs inputs, Outputs outputs) const override {
    const auto parameter = [&](std::size_t input, std::size_t inner) {
      const Tensor& tensor = inputs[input];
      return tensor.size() == 1 || tensor.shape().size() == 1 ? along(tensor, inner) : tensor;
    };
    requantize(evaluate(MatMul(), {centered(inputs[0], parameter(2, 1)),
                                   centered(inputs[3], parameter(5, 0))})[0],
               parameter(1, 1), parameter(4, 0), parameter(6, 1), parameter(7, 1), outputs[0]);
  }
};

}  // namespace

OpPtr make_conv_integer(const Attributes& attributes) {
  return std::make_shared<ConvInteger>(attributes);
}

OpPtr make_dequantize_linear(const Attributes& attributes) {
  return std::make_shared<DequantizeLinear>(attributes);
}

OpPtr make_dynamic_quantize_linear(const Attributes& /*attributes*/) {
  return std::make_shared<DynamicQuantizeLinear>();
}

OpPtr make_q_linear_conv(const Attributes& attributes) {
  return std::make_shared<QLinearConv>(attributes);
}

OpPtr make_q_linear_mat_mul(const Attributes& /*attributes*/) {
  return std::make_shared<QLinearMatMul>();
}

OpPtr make_quantize_linear(const Attributes& attributes) {
  return std::make_shared<QuantizeLinear>(attributes);
}

}  // namespace ferrule::ops
