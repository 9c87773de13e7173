#include "onnx/quantized_lowering.h"

#include "onnx/lowering.h"
#include "ops/products/fused.h"
#include "ops/quantized/gather_blocks.h"
#include "ops/quantized/packing.h"
#include "ops/rules.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// From the inputs (x, scale, zero_point?) that start at `first`.
Value* dequantized(Composer& c, std::size_t first) {
  ops::expect_scalar(ranked(c.input(first + 1)), "scale");
  ops::expect_scalar(ranked(c.optional(first + 2)), "zero_point");
  return c("DequantizeLinear", {c.input(first), c.input(first + 1), c.optional(first + 2)});
}

/// By the inputs (scale, zero_point?) that start at `first`, to the type of input `like`.
Values quantized(Composer& c, Value* y, std::size_t first, std::size_t like = 0) {
  ops::expect_scalar(ranked(c.input(first)), "scale");
  ops::expect_scalar(ranked(c.optional(first + 1)), "zero_point");
  Value* zero = c.optional(first + 1);
  return {c("QuantizeLinear",
            {y, c.input(first), zero != nullptr ? zero : c.number(0, c.input(like)->type)})};
}

Values quantized_unary(Composer& c, std::string_view type) {
  return quantized(c, c.add(type, {dequantized(c, 0)}, c.attributes())[0], 3);
}

Values quantized_binary(Composer& c, std::string_view type) {
  return quantized(c, c(type, {dequantized(c, 0), dequantized(c, 3)}), 6);
}

Values quantized_pool(Composer& c, std::string_view type) {
  if (!ops::flag(c.attributes(), "channels_last")) return quantized_unary(c, type);
  ops::expect_min_rank(ranked(c.input(0)), 3, "input");
  const AxisOrder last = channels_last(known_rank(c.input(0)));
  Shape first(last.size());
  for (std::size_t axis = 0; axis < last.size(); ++axis)
    first[last[axis]] = static_cast<int64_t>(axis);
  Value* y = c.add(type, {c.transpose(dequantized(c, 0), first)}, c.attributes())[0];
  return quantized(c, c.transpose(y, {last.begin(), last.end()}), 3);
}

/// `operands` are those of a MatMulInteger.
Value* scaled_product(Composer& c, Values operands, Value* a_scale, Value* b_scale, Value* bias) {
  Value* sums = c.cast(c("MatMulInteger", std::move(operands)), DataType::Float32);
  Value* scale = c("Mul", {c.widened(a_scale), c.widened(b_scale)});
  return c.cast(c.plus(c("Mul", {sums, scale}), c.widened(bias)), b_scale->type);
}

}  // namespace

Values lower_dequantize_packed(Composer& c) {
  return c.add(ops::make_dequantize_packed(c.attributes()), {c.input(0)}, 1);
}

// The inputs of LSTM, with each matrix transposed, and then (scale, zero_point) for W and for R.
// Only the weights are quantised here: x and the state keep all their digits.
Values lower_dynamic_quantize_lstm(Composer& c) {
  const auto matrices = [&](std::size_t input, std::size_t parameters) {
    const auto per_row = [&](Value* x) {
      return c.reshape(c.cast(x, DataType::Float32),
                       {c.size(c.input(input), 0), c.integers({-1, 1})});
    };
    Value* weights = c.cast(c.transpose(c.input(input), {0, 2, 1}), DataType::Float32);
    return c("Mul",
             {c("Sub", {weights, per_row(c.input(parameters + 1))}), per_row(c.input(parameters))});
  };
  Values inputs{c.input(0), matrices(1, 8), matrices(2, 10)};
  while (inputs.size() < 8) inputs.push_back(c.optional(inputs.size()));
  return c.add("LSTM", inputs, c.attributes(), 3);
}

// (a, b, b_scale, b_zero_point?, bias?).
Values lower_dynamic_quantize_mat_mul(Composer& c) {
  const Values a = c.add("DynamicQuantizeLinear", {c.input(0)}, {}, 3);
  return {
      scaled_product(c, {a[0], c.input(1), a[2], c.optional(3)}, a[1], c.input(2), c.optional(4))};
}

// (table, indices, scales, zero_points?).
Values lower_gather_block_quantized(Composer& c) {
  Value* table = c.input(0);
  Value* zeros = c.optional(3);
  const DataType type = table->type;
  const int64_t bits = type == DataType::UInt8 ? ops::code_bits(c.attributes(), "bits") : 4;
  int64_t default_zero = type == DataType::UInt8 ? int64_t{1} << (bits - 1) : 0;
  // A tensor of 4-bit integers takes a byte for each, and codes take half of that.
  const auto can_pack = [&](const Value* x) {
    return x == nullptr || (x->is_constant() && x->type == type && x->rank() > 0);
  };
  if ((type == DataType::Int4 || type == DataType::UInt4) && can_pack(table) && can_pack(zeros) &&
      table->data.shape().back() % 2 == 0) {
    table = c.constant(ops::as_codes(table->data));
    if (zeros != nullptr) zeros = c.constant(ops::as_codes(zeros->data));
    default_zero = type == DataType::Int4 ? 8 : 0;
  }
  return c.add(std::make_shared<ops::GatherBlockQuantized>(c.attributes(), bits, default_zero),
               {table, c.input(1), c.input(2), zeros}, 1);
}

// (a, b, a_scale, b_scale, a_zero_point?, b_zero_point?, bias?).
Values lower_mat_mul_integer_to_float(Composer& c) {
  return {scaled_product(c, {c.input(0), c.input(1), c.optional(4), c.optional(5)}, c.input(2),
                         c.input(3), c.optional(6))};
}

// (a, packed weights, scales, zero_points?, block_of_column?, bias?).
Values lower_mat_mul_n_bits(Composer& c) {
  const ops::Packing packing = ops::Packing::of(c.attributes());
  Value* x = c.widened(c.input(0));
  Value* y = nullptr;
  if (packing.is_regular() && c.optional(4) == nullptr && x->type == DataType::Float32) {
    y = c.add(std::make_shared<ops::Linear>(packing),
              {x, c.input(1), nullptr, nullptr, c.input(2), c.optional(3)}, 1)[0];
  } else {
    Value* weights = c.add(std::make_shared<ops::UnpackNBits>(packing),
                           {c.input(1), c.input(2), c.optional(3), c.optional(4)}, 1)[0];
    y = c("Gemm", {x, weights}, {{"transB", 1}});
  }
  return {c.cast(c.plus(y, c.widened(c.optional(5))), c.input(0)->type)};
}

Values lower_microsoft_dequantize(Composer& c) {
  return c.add("DequantizeLinear", {c.input(0), c.input(1), c.optional(2)}, c.attributes());
}

Values lower_microsoft_quantize(Composer& c) {
  return c.add("QuantizeLinear", {c.input(0), c.input(1), c.optional(2)}, c.attributes());
}

// (x, weights, bias, x_scale, w_scale, mask?, x_zero_point?, w_zero_point?, past?).
Values lower_q_attention(Composer& c) {
  Value* projected = scaled_product(c, {c.input(0), c.input(1), c.optional(6), c.optional(7)},
                                    c.input(3), c.input(4), c.input(2));
  return attend_projected(c, projected, c.optional(5), c.optional(8), nullptr);
}

// (a, a_scale, a_zero_point, b, b_scale, b_zero_point, bias?, y_scale?, y_zero_point?). The bias
// is added to the integer sums.
Values lower_q_gemm(Composer& c) {
  Value* b = c("DequantizeLinear", {c.input(3), c.input(4), c.optional(5)},
               {{"axis", ops::flag(c.attributes(), "transB") ? 0 : 1}});
  Value* bias = c.optional(6);
  if (bias != nullptr) {
    const DataType type = c.input(1)->type;
    Value* alpha = c.number(c.attributes().get("alpha", 1.0F), type);
    bias = c("Mul", {c.cast(bias, type), c("Mul", {c("Mul", {alpha, c.input(1)}), c.input(4)})});
  }
  Value* y = c.add("Gemm", {dequantized(c, 0), b, bias}, c.attributes())[0];
  return c.optional(7) != nullptr ? quantized(c, y, 7) : Values{y};
}

Values lower_q_linear_add(Composer& c) { return quantized_binary(c, "Add"); }
Values lower_q_linear_mul(Composer& c) { return quantized_binary(c, "Mul"); }
Values lower_q_linear_leaky_relu(Composer& c) { return quantized_unary(c, "LeakyRelu"); }
Values lower_q_linear_sigmoid(Composer& c) { return quantized_unary(c, "Sigmoid"); }
Values lower_q_linear_average_pool(Composer& c) { return quantized_pool(c, "AveragePool"); }
Values lower_q_linear_global_average_pool(Composer& c) {
  return quantized_pool(c, "GlobalAveragePool");
}

// (y_scale, y_zero_point), and then (x, scale, zero_point) for each part.
Values lower_q_linear_concat(Composer& c) {
  Values parts{dequantized(c, 2)};
  for (std::size_t i = 5; i < c.input_count(); i += 3) parts.push_back(dequantized(c, i));
  return quantized(c, c.add("Concat", parts, c.attributes())[0], 0, 2);
}

// An attribute says which opset's Softmax it is.
Values lower_q_linear_softmax(Composer& c) {
  const OpPtr softmax =
      ops::find_operator("Softmax")({{{"axis", c.attributes().get<int64_t>("axis", -1)}},
                                     c.attributes().require<int64_t>("opset")});
  return quantized(c, c.add(softmax, {dequantized(c, 0)}, 1)[0], 3);
}

Values lower_q_linear_where(Composer& c) {
  return quantized(c, c("Where", {c.input(0), dequantized(c, 1), dequantized(c, 4)}), 7, 1);
}

}  // namespace ferrule::onnx
