#include "onnx/transformer_lowering.h"

#include <algorithm>
#include <array>

#include "onnx/lowering.h"
#include "ops/quantized/bnb4.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// (x, y, gate [..., 1]) to `x + y * gate`.
Values lower_gated_add(Composer& c) {
  if (c.optional(3) != nullptr) unsupported("gate_weight is not supported");
  Value* x = c.input(0);
  ops::expect_type(x->type, ops::Types::Float, "X");
  ops::expect_min_rank(ranked(x), 1, "X");
  if (x->shape) {
    Dims shape = x->dims();
    ops::expect_shape(ranked(c.input(1)), shape, "Y");
    shape.back() = 1;
    ops::expect_shape(ranked(c.input(2)), shape, "gate");
  }
  return {c("Add", {x, c("Mul", {c.input(1), c.input(2)})})};
}

/// (x [..., H * C], scale [C], gate). Each C elements are normalised on their own.
Values lower_gated_rms_normalization(Composer& c) {
  Value* x = c.widened(c.input(0));
  Value* scale = c.widened(c.input(1));
  ops::expect_min_rank(ranked(x), 1, "X");
  ops::expect_rank(ranked(scale), 1, "scale");
  if (x->shape) ops::expect_shape(ranked(c.input(2)), x->dims(), "gate");
  const auto activation = ops::choice<std::string_view>(
      c.attributes(), "activation",
      {{"silu", "Swish"}, {"swish", "Swish"}, {"sigmoid", "Sigmoid"}});
  Value* width = c.size(scale, 0);
  Value* groups = split_last_axis(c, x, {quotient(c, c.size(x, -1), width), width});
  Value* y = c.add("RMSNormalization", {groups, scale}, c.attributes())[0];
  y = c("Mul", {c.reshape(y, {c("Shape", {x})}), c(activation, {c.widened(c.input(2))})});
  return {c.cast(y, c.input(0)->type)};
}

/// (a, codes, absmax).
Values lower_mat_mul_bnb4(Composer& c) {
  Value* x = c.widened(c.input(0));
  Value* weights = c.add(ops::make_unpack_bnb4(c.attributes()), {c.input(1), c.input(2)}, 1)[0];
  const int64_t transposes = ops::flag(c.attributes(), "transB", true) ? 1 : 0;
  return {c.cast(c("Gemm", {x, weights}, {{"transB", transposes}}), c.input(0)->type)};
}

constexpr auto kTransformerLowerings = std::to_array<Lowering>({
    {"com.microsoft.CausalConvWithState", 4, lower_microsoft_causal_conv},
    {"com.microsoft.GatedAdd", 4, lower_gated_add},
    {"com.microsoft.GatedDeltaNet", 11, lower_gated_delta_net},
    {"com.microsoft.GatedRMSNorm", 3, lower_gated_rms_normalization},
    {"com.microsoft.LinearAttention", 6, lower_microsoft_linear_attention},
    {"com.microsoft.LinearAttentionGate", 4, lower_linear_attention_gate},
    {"com.microsoft.MRotaryEmbedding", 4, lower_multimodal_rotary_embedding},
    {"com.microsoft.MatMulBnb4", 3, lower_mat_mul_bnb4},
    {"com.microsoft.MoE", 8, lower_experts},
    {"com.microsoft.SparseAttention", 11, lower_sparse_attention},
    {"com.microsoft.VarlenCausalConvWithState", 8, lower_ragged_causal_conv},
});

static_assert(std::ranges::is_sorted(kTransformerLowerings, {}, &Lowering::type));

}  // namespace

void refuse_flags(Composer& c, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (ops::flag(c.attributes(), name)) unsupported("attribute \"{}\" is not supported", name);
  }
}

Value* count_to(Composer& c, Value* size) {
  const DataType type = DataType::Int64;
  return c("Range", {c.number(0, type), c.reshape(size, {}), c.number(1, type)});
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

std::span<const Lowering> transformer_lowerings() { return kTransformerLowerings; }

}  // namespace ferrule::onnx
