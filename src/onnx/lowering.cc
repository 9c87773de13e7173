#include "onnx/lowering.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "onnx/old_operators.h"
#include "onnx/quantized_lowering.h"
#include "onnx/transformer_lowering.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

using ops::Types;

/// `activation(a) * b`, where the activation reads the node's attributes.
Values gated(Composer& c, std::string_view activation) {
  Value* a = c.input(0);
  Value* b = c.input(1);
  ops::common_type(std::array{a->type, b->type}, Types::Float);
  if (a->shape) ops::expect_shape(ranked(b), a->dims(), "B");
  Value* gate = c.add(activation, {c.widened(a)}, c.attributes())[0];
  return {c.cast(c("Mul", {gate, c.widened(b)}), a->type)};
}

Values lower_ge_glu(Composer& c) { return gated(c, "Gelu"); }
Values lower_swi_glu(Composer& c) { return gated(c, "Swish"); }

Values lower_gelu(Composer& c) { return {c("Gelu", {c.plus(c.input(0), c.optional(1))})}; }

Values lower_fast_gelu(Composer& c) {
  return c.add("Gelu", {c.plus(c.input(0), c.optional(1))}, {{{"approximate", "tanh"}}});
}

Values lower_quick_gelu(Composer& c) {
  Value* x = c.widened(c.input(0));
  Value* alpha = c.number(c.attributes().get("alpha", 1.702F), x->type);
  return {c.cast(c("Mul", {x, c("Sigmoid", {c("Mul", {x, alpha})})}), c.input(0)->type)};
}

/// (x, weights, bias?, residual?), and then the activation.
Values lower_fused_conv(Composer& c) {
  Value* y = c.plus(c.add("Conv", {c.input(0), c.input(1), c.optional(2)}, c.attributes())[0],
                    c.optional(3));
  return {with_fused_activation(c, y)};
}

/// A Gemm and then the activation, whose attributes have the prefix "activation_".
Values lower_fused_gemm(Composer& c) {
  Value* y = c.add("Gemm", {c.input(0), c.input(1), c.optional(2)}, c.attributes())[0];
  const std::optional<std::string> name = c.attributes().find<std::string>("activation");
  if (!name) return {y};
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus",
       "Softsign", "Tanh", "ThresholdedRelu"});
  if (std::ranges::count(kKnown, *name) == 0)
    unsupported("attribute \"activation\": \"{}\" is not supported", *name);
  ops::Attributes parameters;
  for (const std::string key : {"alpha", "beta", "gamma"}) {
    if (const auto value = c.attributes().find<float>("activation_" + key))
      parameters.values[key] = *value;
  }
  return c.add(*name, {y}, parameters);
}

/// `transBatch` moves the first axis behind the others of the batch, and `trans` swaps the last
/// two.
Values lower_fused_mat_mul(Composer& c) {
  const auto operand = [&](Value* x, const std::string& letter) {
    const bool swaps = ops::flag(c.attributes(), "trans" + letter);
    const bool rotates = ops::flag(c.attributes(), "transBatch" + letter);
    if (!(swaps || rotates) || known_rank(x) < 2) return x;
    Shape order(x->rank());
    std::iota(order.begin(), order.end(), 0);
    if (rotates) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (swaps) std::swap(order.end()[-2], order.back());
    return c.transpose(x, order);
  };
  Value* y = c("MatMul", {operand(c.input(0), "A"), operand(c.input(1), "B")});
  const float alpha = c.attributes().get("alpha", 1.0F);
  return {alpha == 1 ? y : c("Mul", {y, c.number(alpha, y->type)})};
}

/// Each set of outputs is a node of its own, and those that nothing reads are pruned.
Values normalized(Composer& c, std::string_view type, const Values& inputs,
                  std::size_t outputs = 1) {
  return c.add(type, inputs, {{{"epsilon", c.attributes().get("epsilon", 1e-12F)}}}, outputs);
}

/// (x, skip, gamma, beta?, bias?) to (y, mean, inverse deviation, sum).
Values lower_skip_layer_normalization(Composer& c) {
  Value* sum = c("Add", {c.plus(c.input(0), c.optional(4)), c.input(1)});
  const Values inputs{sum, c.input(2), c.optional(3)};
  const Values all = normalized(c, "LayerNormalization", inputs, 3);
  return {normalized(c, "LayerNormalization", inputs)[0], all[1], all[2], sum};
}

/// An RMSNormalization, and the inverse of the root where the axes are known at load.
Values normalized_by_root(Composer& c, Value* x, Value* scale, int64_t axis, float epsilon) {
  Values outputs = c.add("RMSNormalization", {x, scale}, {{{"axis", axis}, {"epsilon", epsilon}}});
  if (!x->shape && axis != -1) return outputs;
  Shape axes(x->shape ? x->rank() - resolve_axis(axis, x->rank()) : 1);
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  Value* wide = c.widened(x);
  Value* mean = c("ReduceMean", {c("Mul", {wide, wide}), c.integers(axes)});
  outputs.push_back(c("Reciprocal", {c("Sqrt", {c.plus(mean, c.number(epsilon, mean->type))})}));
  return outputs;
}

Values lower_simplified_layer_normalization(Composer& c) {
  return normalized_by_root(c, c.input(0), c.input(1), c.attributes().get<int64_t>("axis", -1),
                            c.attributes().get("epsilon", 1e-5F));
}

/// (x, skip, gamma, bias?) to (y, zeros for the mean, inverse root, sum).
Values lower_skip_simplified_layer_normalization(Composer& c) {
  Value* sum = c("Add", {c.plus(c.input(0), c.optional(3)), c.input(1)});
  const Values all =
      normalized_by_root(c, sum, c.input(2), -1, c.attributes().get("epsilon", 1e-12F));
  return {all[0], c("Expand", {c.number(0, all[1]->type), c("Shape", {all[1]})}), all[1], sum};
}

/// (ids, segment_ids?, words, positions, segments?, gamma, beta, mask?) to (y, lengths, sum).
/// `decoded(x, input)` gives the floats for x, which is taken from that input. `places` may be
/// null.
Values embedded(Composer& c, Value* places, const auto& decoded) {
  Value* ids = c.input(0);
  ops::expect_rank(ranked(ids), 2, "input_ids");
  if (places == nullptr) places = count_to(c, c.size(ids, 1));
  const auto rows = [&](std::size_t table, Value* indices) {
    return decoded(c("Gather", {c.input(table), indices}), table);
  };
  Value* sum = c("Add", {rows(2, ids), rows(3, places)});
  if (c.optional(1) != nullptr) sum = c("Add", {sum, rows(4, c.input(1))});
  Value* mask = c.optional(7) != nullptr ? c.input(7) : c("Mul", {ids, c.number(0, ids->type)});
  const Values inputs{sum, decoded(c.input(5), 5), decoded(c.input(6), 6)};
  return {normalized(c, "LayerNormalization", inputs)[0],
          c("ReduceSum", {mask, c.integers({1})}, {{"keepdims", 0}}), sum};
}

/// The next input is position_ids.
Values lower_embed_layer_normalization(Composer& c) {
  return embedded(c, c.optional(8), [](Value* x, std::size_t /*input*/) { return x; });
}

/// The next inputs are the scales of inputs 2 to 6, and then their zero points.
Values lower_q_embed_layer_normalization(Composer& c) {
  return embedded(c, nullptr, [&](Value* x, std::size_t input) {
    ops::expect_scalar(ranked(c.input(input + 6)), "scale");
    return c("DequantizeLinear", {x, c.input(input + 6), c.input(input + 11)});
  });
}

/// (scores, labels, weights?) to (loss, log probabilities).
Values lower_softmax_cross_entropy_loss(Composer& c) {
  Value* scores = c.input(0);
  ops::expect_min_rank(ranked(scores), 2, "input");
  if (c.optional(2) != nullptr)
    ops::common_type(std::array{scores->type, c.input(2)->type}, Types::Float);
  Value* logs = c("LogSoftmax", {c.widened(scores)}, {{"axis", 1}});
  Value* loss = c.add("NegativeLogLikelihoodLoss", {logs, c.input(1), c.widened(c.optional(2))},
                      c.attributes())[0];
  return {c.cast(loss, scores->type), c.cast(logs, scores->type)};
}

/// ONNX Runtime leaves these in a model that it has optimised for a GPU.
Values lower_memcpy(Composer& c) { return {c.input(0)}; }

constexpr auto kLowerings = std::to_array<Lowering>({
    {"Affine", 1, lower_affine},
    {"Attention", 7, lower_attention},
    {"CausalConvWithState", 4, lower_causal_conv},
    {"Crop", 1, lower_crop},
    {"DequantizePacked", 1, lower_dequantize_packed},
    {"DynamicSlice", 4, lower_dynamic_slice},
    {"Einsum", Arity::kVariadic, lower_einsum},
    {"GeGLU", 2, lower_ge_glu},
    {"ImageScaler", 1, lower_image_scaler},
    {"MemcpyFromHost", 1, lower_memcpy},
    {"MemcpyToHost", 1, lower_memcpy},
    {"ParametricSoftplus", 1, lower_parametric_softplus},
    {"RotaryEmbedding", 4, lower_rotary_embedding},
    {"Scale", 1, lower_scale},
    {"ScaledTanh", 1, lower_scaled_tanh},
    {"SimplifiedLayerNormalization", 2, lower_simplified_layer_normalization},
    {"SoftmaxCrossEntropyLoss", 3, lower_softmax_cross_entropy_loss},
    {"SwiGLU", 2, lower_swi_glu},
    {"ai.onnx.preview.FlexAttention", 3, lower_flex_attention},
    {"com.microsoft.Attention", 7, lower_microsoft_attention},
    {"com.microsoft.BiasGelu", 2, lower_gelu},
    {"com.microsoft.DequantizeLinear", 3, lower_microsoft_dequantize},
    {"com.microsoft.DynamicQuantizeLSTM", 12, lower_dynamic_quantize_lstm},
    {"com.microsoft.DynamicQuantizeMatMul", 5, lower_dynamic_quantize_mat_mul},
    {"com.microsoft.EmbedLayerNormalization", 9, lower_embed_layer_normalization},
    {"com.microsoft.FastGelu", 2, lower_fast_gelu},
    {"com.microsoft.FusedConv", 4, lower_fused_conv},
    {"com.microsoft.FusedGemm", 3, lower_fused_gemm},
    {"com.microsoft.FusedMatMul", 2, lower_fused_mat_mul},
    {"com.microsoft.GatherBlockQuantized", 4, lower_gather_block_quantized},
    {"com.microsoft.Gelu", 1, lower_gelu},
    {"com.microsoft.GroupQueryAttention", 17, lower_group_query_attention},
    {"com.microsoft.MatMulIntegerToFloat", 7, lower_mat_mul_integer_to_float},
    {"com.microsoft.MatMulNBits", 6, lower_mat_mul_n_bits},
    {"com.microsoft.MultiHeadAttention", 10, lower_multi_head_attention},
    {"com.microsoft.QAttention", 9, lower_q_attention, 4},
    {"com.microsoft.QEmbedLayerNormalization", 18, lower_q_embed_layer_normalization},
    {"com.microsoft.QGemm", 9, lower_q_gemm},
    {"com.microsoft.QLinearAdd", 8, lower_q_linear_add},
    {"com.microsoft.QLinearAveragePool", 5, lower_q_linear_average_pool},
    {"com.microsoft.QLinearConcat", Arity::kVariadic, lower_q_linear_concat},
    {"com.microsoft.QLinearGlobalAveragePool", 5, lower_q_linear_global_average_pool},
    {"com.microsoft.QLinearLeakyRelu", 5, lower_q_linear_leaky_relu},
    {"com.microsoft.QLinearMul", 8, lower_q_linear_mul},
    {"com.microsoft.QLinearSigmoid", 5, lower_q_linear_sigmoid},
    {"com.microsoft.QLinearSoftmax", 5, lower_q_linear_softmax},
    {"com.microsoft.QLinearWhere", 9, lower_q_linear_where},
    {"com.microsoft.QMoE", 21, lower_quantized_experts},
    {"com.microsoft.QuantizeLinear", 3, lower_microsoft_quantize},
    {"com.microsoft.QuickGelu", 1, lower_quick_gelu},
    {"com.microsoft.RotaryEmbedding", 4, lower_microsoft_rotary_embedding},
    {"com.microsoft.SkipLayerNormalization", 5, lower_skip_layer_normalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 4,
     lower_skip_simplified_layer_normalization},
});

static_assert(std::ranges::is_sorted(kLowerings, {}, &Lowering::type));

std::array<std::span<const Lowering>, 3> lowering_tables() {
  return {kLowerings, contrib_lowerings(), transformer_lowerings()};
}

}  // namespace

Values all_inputs(const Composer& c) {
  Values inputs;
  while (inputs.size() < c.input_count()) inputs.push_back(c.optional(inputs.size()));
  return inputs;
}

void refuse_flags(Composer& c, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (ops::flag(c.attributes(), name)) unsupported("attribute \"{}\" is not supported", name);
  }
}

Value* count_to(Composer& c, Value* size, int64_t step) {
  return c("Range", {c.number(0, DataType::Int64), c.reshape(size, {}),
                     c.constant(Tensor::from<int64_t>({}, {step}))});
}

Value* quotient(Composer& c, Value* a, Value* b) {
  const auto dividend = a->integers();
  const auto divisor = b->integers();
  if (!dividend || !divisor || divisor->front() <= 0) return c("Div", {a, b});
  return c.integers({dividend->front() / divisor->front()});
}

Value* split_last_axis(Composer& c, Value* x, Values sizes) {
  sizes.insert(sizes.begin(), c.sizes(x, 0, -1));
  return c.reshape(x, std::move(sizes));
}

Value* with_fused_activation(Composer& c, Value* y) {
  const std::optional<std::string> name = c.attributes().find<std::string>("activation");
  if (!name) return y;
  const auto count = ops::choice<std::size_t>(c.attributes(), "activation",
                                              {{"Relu", 0},
                                               {"Tanh", 0},
                                               {"Sigmoid", 0},
                                               {"HardSwish", 0},
                                               {"LeakyRelu", 1},
                                               {"HardSigmoid", 2},
                                               {"Clip", 2}});
  const auto numbers = c.attributes().get("activation_params", std::vector<float>{});
  if (numbers.size() < count)
    invalid("attribute \"activation_params\": expected {} numbers, got {}", count, numbers.size());
  if (name == "Clip")
    return c("Clip", {y, c.number(numbers[0], y->type), c.number(numbers[1], y->type)});
  ops::Attributes parameters;
  for (std::size_t i = 0; i < count; ++i) parameters.values[i == 0 ? "alpha" : "beta"] = numbers[i];
  return c.add(*name, {y}, parameters)[0];
}

std::vector<Lowering> lowerings() {
  std::vector<Lowering> all;
  for (const auto table : lowering_tables()) all.insert(all.end(), table.begin(), table.end());
  return all;
}

const Lowering* find_lowering(std::string_view type) {
  for (const auto table : lowering_tables()) {
    const auto found = std::ranges::equal_range(table, type, {}, &Lowering::type);
    if (!found.empty()) return &found.front();
  }
  return nullptr;
}

}  // namespace ferrule::onnx
