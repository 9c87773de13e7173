#include "ops/quantized/quantized.h"

#include "graph/evaluate.h"
#include "graph/graph.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/products/matmul.h"
#include "ops/rules.h"
#include "ops/with_type.h"

namespace ferrule::ops {
namespace {

using enum DataType;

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

bool may_be_one(const Fact& fact) { return !differs(product(fact.dims()), 1); }

void expect_one_or(const Fact* fact, const Dim& count, std::string_view what) {
  if (fact != nullptr && !may_be_one(*fact)) expect_shape(fact, {count}, what);
}

DataType expect_bytes(DataType type, DataType zero_point, std::string_view what) {
  if (!is_byte(type)) invalid("{}: expected int8 or uint8, got {}", what, type_name(type));
  return common_type(std::array{type, zero_point}, Types::Integer);
}

DataType optional_type(const Attributes& attributes, std::string_view name, Types allowed) {
  const auto number = attributes.get<int64_t>(name, 0);
  return number == 0 ? Undefined : expect_type(to_data_type(number), allowed, name);
}

/// The one type of a quantised tensor and its zero point, which may be omitted.
DataType quantized_type(DataType type, DataType zero_point) {
  type = common_type(std::array{type, zero_point}, Types::Any);
  if (!is_integer(type) && !is_small_integer(type) &&
      (!is_small_float(type) || type == Float8E8M0)) {
    invalid("expected an integer type or a float of at most 8 bits, got {}", type_name(type));
  }
  return type;
}

std::uint8_t saturated_byte(float x) {
  return static_cast<std::uint8_t>(x > 0 ? std::min(x, 255.0F) : 0);
}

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

Conv conv_of(const Attributes& attributes) {
  return dynamic_cast<const Conv&>(*make_conv(attributes));
}

}  // namespace

Tensor along(const Tensor& parameter, std::size_t inner) {
  if (!parameter) return {};
  if (parameter.size() == 1) return parameter.reshaped({});
  Shape shape(inner + 1, 1);
  shape[0] = std::ssize(parameter);
  return parameter.reshaped(shape);
}

bool is_single(const Fact* parameter) {
  return parameter == nullptr ||
         (parameter->shape &&
          std::ranges::all_of(parameter->dims(), [](const Dim& size) { return size == 1; }));
}

bool is_between_floats_and_bytes(const Node& node) {
  if (node.as<Scaling>() == nullptr) return false;
  DataType floats = node.outputs[0]->type;
  DataType bytes = node.inputs[0]->type;
  if (const auto* op = node.as<QuantizeLinear>()) {
    if (op->precision != Undefined && op->precision != Float32) return false;
    std::swap(floats, bytes);
  }
  return floats == Float32 && is_byte(bytes) && node.inputs[1]->type == Float32;
}

bool is_per_tensor_bytes(const Node& node) {
  return is_between_floats_and_bytes(node) && is_single(node.inputs[1]) &&
         is_single(node.inputs[2]);
}

Scaling::Scaling(const Attributes& attributes)
    : axis(attributes.get<int64_t>("axis", 1)),
      block(bounded(attributes, "block_size", 0, 0)),
      type_(optional_type(attributes, "output_dtype", Types::Any)) {}

void Scaling::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
  for (const std::size_t i : {1, 2}) {
    if (inputs[i] == nullptr || may_be_one(*inputs[i])) continue;
    Dims shape = inputs[0]->dims();
    Dim& size = shape[resolve_axis(axis, shape.size())];
    if (block > 0) size = floor_divide(size + (block - 1), block);
    expect_shape(inputs[i], block > 0 ? shape : Dims{size}, i == 1 ? "scale" : "zero_point");
  }
}

Tensor Scaling::spread(const Tensor& parameter, const Tensor& x) const {
  if (!parameter || parameter.size() == 1) return along(parameter, 0);
  const std::size_t index = resolve_axis(axis, x.shape().size());
  if (block == 0) return along(parameter, x.shape().size() - 1 - index);
  std::vector<int64_t> blocks(x.shape()[index]);
  for (int64_t i = 0; i < std::ssize(blocks); ++i) blocks[i] = i / block;
  return take(parameter, index, blocks);
}

QuantizeLinear::QuantizeLinear(const Attributes& attributes)
    : Scaling(attributes),
      precision(optional_type(attributes, "precision", Types::Float)),
      saturate(flag(attributes, "saturate", true)) {}

DataType QuantizeLinear::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[0], Types::Number, "input");
  if (inputs[1] != Float8E8M0) expect_type(inputs[1], Types::Number, "scale");
  const DataType unstated = inputs[2] != Undefined ? inputs[2] : UInt8;
  return quantized_type(type_ != Undefined ? type_ : unstated, inputs[2]);
}

void QuantizeLinear::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  Tensor x = inputs[0];
  Tensor scale = inputs[1];
  if (precision != Undefined) {
    x = with_type(x, precision);
    scale = with_type(scale, precision);
  }
  // The quotient is rounded to the scale's type first, which decides what counts as a half.
  Tensor quotient =
      Tensor::uninitialized(is_float(scale.type()) ? scale.type() : Float64, x.shape());
  zip<double>(x, spread(scale, x), quotient, std::divides<>());
  Tensor& y = outputs[0];
  if (!is_small_float(y.type())) return round_into(quotient, spread(inputs[2], x), y);
  if (inputs[2]) zip<double>(quotient, spread(inputs[2], x), quotient, std::plus<>());
  convert(quotient, y, {.saturate = saturate || !is_float8(y.type())});
}

DataType DequantizeLinear::output_type(InputTypes inputs, std::size_t /*index*/) const {
  quantized_type(inputs[0], inputs[2]);
  if (inputs[1] != Float8E8M0) expect_type(inputs[1], Types::Float, "scale");
  return expect_type(type_ != Undefined ? type_ : inputs[1], Types::Float, "output_dtype");
}

void DequantizeLinear::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor& x = inputs[0];
  zip<double>(centered(x, spread(inputs[2], x)), spread(inputs[1], x), outputs[0],
              std::multiplies<>());
}

DataType DynamicQuantizeLinear::output_type(InputTypes inputs, std::size_t index) const {
  if (inputs[0] != Float32) invalid("input: expected float32, got {}", type_name(inputs[0]));
  return index == 1 ? Float32 : UInt8;
}

void DynamicQuantizeLinear::infer(InputFacts inputs, OutputFacts outputs) const {
  for (Fact& output : outputs) output.shape.emplace();
  outputs[0].shape = inputs[0]->shape;
}

std::pair<float, std::uint8_t> DynamicQuantizeLinear::parameters(float low, float high) {
  const float scale = high == low ? 1 : (high - low) / 255;
  return {scale, saturated_byte(std::rint(-low / scale))};
}

void DynamicQuantizeLinear::compute(Inputs inputs, Outputs outputs,
                                    const Workers& /*workers*/) const {
  float low = 0;
  float high = 0;
  for (const float x : inputs[0].data<float>()) {
    low = std::min(low, x);
    high = std::max(high, x);
  }
  const auto [scale, zero] = parameters(low, high);
  QuantizeLinear().compute(std::array{inputs[0], Tensor::from<float>({}, {scale}),
                                      Tensor::from<std::uint8_t>({}, {zero})},
                           outputs, {});
  if (outputs.size() > 1) outputs[1].data<float>()[0] = scale;
  if (outputs.size() > 2) outputs[2].data<std::uint8_t>()[0] = zero;
}

void IntegerConv::infer_sums(const std::array<const Fact*, 5>& inputs, OutputFacts outputs) const {
  conv.infer(std::array{inputs[0], inputs[1], inputs[4]}, outputs);
  expect_scalar(inputs[2], "x_zero_point");
  expect_one_or(inputs[3], inputs[1]->dims()[0], "w_zero_point");
}

Tensor IntegerConv::sums(const std::array<Tensor, 5>& inputs) const {
  return evaluate(conv, {centered(inputs[0], along(inputs[2], 0)),
                         centered(inputs[1], along(inputs[3], inputs[1].shape().size() - 1)),
                         inputs[4] ? with_type(inputs[4], Float64) : Tensor()})[0];
}

DataType ConvInteger::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_bytes(inputs[0], inputs[2], "input");
  expect_bytes(inputs[1], inputs[3], "weights");
  return Int32;
}

void ConvInteger::infer(InputFacts inputs, OutputFacts outputs) const {
  infer_sums({inputs[0], inputs[1], inputs[2], inputs[3]}, outputs);
}

void ConvInteger::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  // Through int64, so that a sum wraps around as in MatMulInteger.
  convert(with_type(sums({inputs[0], inputs[1], inputs[2], inputs[3]}), Int64), outputs[0]);
}

DataType QLinearConv::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[8], Types::Index, "bias");
  return requantized_type(inputs);
}

void QLinearConv::infer(InputFacts inputs, OutputFacts outputs) const {
  infer_sums({inputs[0], inputs[3], inputs[2], inputs[5], inputs[8]}, outputs);
  expect_scalar(inputs[1], "x_scale");
  expect_one_or(inputs[4], inputs[3]->dims()[0], "w_scale");
  expect_scalar(inputs[6], "y_scale");
  expect_scalar(inputs[7], "y_zero_point");
}

void QLinearConv::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  requantize(sums({inputs[0], inputs[3], inputs[2], inputs[5], inputs[8]}), along(inputs[1], 0),
             along(inputs[4], inputs[3].shape().size() - 2), along(inputs[6], 0),
             along(inputs[7], 0), outputs[0]);
}

DataType QLinearMatMul::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return requantized_type(inputs);
}

void QLinearMatMul::infer(InputFacts inputs, OutputFacts outputs) const {
  MatMul().infer(std::array{inputs[0], inputs[3]}, outputs);
  const bool has_vector = inputs[0]->rank() == 1 || inputs[3]->rank() == 1;
  const auto check = [&](const Fact* parameter, Dims shape, bool per_row, std::string_view what) {
    const bool is_per_column = !per_row && shape.size() > 1 && parameter->rank() == 1;
    if ((has_vector && !is_per_column) || may_be_one(*parameter))
      return expect_scalar(parameter, what);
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

void QLinearMatMul::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const auto parameter = [&](std::size_t input, std::size_t inner) {
    const Tensor& tensor = inputs[input];
    return tensor.size() == 1 || tensor.shape().size() == 1 ? along(tensor, inner) : tensor;
  };
  requantize(evaluate(MatMul(), {centered(inputs[0], parameter(2, 1)),
                                 centered(inputs[3], parameter(5, 0))})[0],
             parameter(1, 1), parameter(4, 0), parameter(6, 1), parameter(7, 1), outputs[0]);
}

OpPtr make_conv_integer(const Attributes& attributes) {
  return std::make_shared<ConvInteger>(conv_of(attributes));
}

OpPtr make_dequantize_linear(const Attributes& attributes) {
  return std::make_shared<DequantizeLinear>(attributes);
}

OpPtr make_dynamic_quantize_linear(const Attributes& /*attributes*/) {
  return std::make_shared<DynamicQuantizeLinear>();
}

OpPtr make_q_linear_conv(const Attributes& attributes) {
  return std::make_shared<QLinearConv>(conv_of(attributes));
}

OpPtr make_q_linear_mat_mul(const Attributes& /*attributes*/) {
  return std::make_shared<QLinearMatMul>();
}

OpPtr make_quantize_linear(const Attributes& attributes) {
  return std::make_shared<QuantizeLinear>(attributes);
}

}  // namespace ferrule::ops
