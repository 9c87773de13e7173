#include "onnx/transformer_lowering.h"

#include <algorithm>
#include <array>

#include "onnx/generation.h"
#include "onnx/lowering.h"
#include "ops/quantized/bnb4.h"
#include "ops/quantized/packed_rows.h"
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

/// (table, indices). An index that is out of range picks the first row.
Values lower_gather_packed(Composer& c) {
  ops::expect_rank(ranked(c.input(0)), 2, "data");
  ops::expect_type(c.input(1)->type, ops::Types::Index, "indices");
  const DataType type = ops::to_data_type(
      c.attributes().get("output_dtype", static_cast<int64_t>(DataType::BFloat16)));
  ops::expect_type(type, ops::Types::Float, "output_dtype");
  Value* indices = c.cast(c.input(1), DataType::Int64);
  Value* first = c.number(0, DataType::Int64);
  Value* is_inside = c("Less", {indices, c.reshape(c.size(c.input(0), 0), {})});
  Value* rows =
      c("Gather", {c.input(0), c("Where", {is_inside, c("Max", {indices, first}), first})});
  return {c.cast(c.add(ops::make_unpack_rows(c.attributes()), {rows}, 1)[0], type)};
}

/// (a, codes, absmax).
Values lower_mat_mul_bnb4(Composer& c) {
  Value* x = c.widened(c.input(0));
  Value* weights = c.add(ops::make_unpack_bnb4(c.attributes()), {c.input(1), c.input(2)}, 1)[0];
  const int64_t transposes = ops::flag(c.attributes(), "transB", true) ? 1 : 0;
  return {c.cast(c("Gemm", {x, weights}, {{"transB", transposes}}), c.input(0)->type)};
}

/// (x, scale?). Each step rounds to the type of x.
Values lower_scaled_silu(Composer& c) {
  Value* x = c.widened(c.input(0));
  ops::expect_scalar(ranked(c.optional(1)), "scale");
  Value* scale = c.optional(1) != nullptr ? c.reshape(c.widened(c.input(1)), {})
                                          : c.number(c.attributes().get("alpha", 1.0F), x->type);
  Value* scaled = c.cast(c("Mul", {x, scale}), c.input(0)->type);
  return {c("Mul", {scaled, c("Sigmoid", {scaled})})};
}

constexpr auto kTransformerLowerings = std::to_array<Lowering>({
    {"com.microsoft.BifurcationDetector", 4, lower_bifurcation_detector},
    {"com.microsoft.BranchwiseRMSNorm", 2, lower_branchwise_rms_normalization},
    {"com.microsoft.CausalConvWithState", 4, lower_microsoft_causal_conv},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", 11, lower_decoder_masked_attention},
    {"com.microsoft.EngramGate", 6, lower_engram_gate},
    {"com.microsoft.GatedAdd", 4, lower_gated_add},
    {"com.microsoft.GatedDeltaNet", 11, lower_gated_delta_net},
    {"com.microsoft.GatedRMSNorm", 3, lower_gated_rms_normalization},
    {"com.microsoft.GatherPacked", 2, lower_gather_packed},
    {"com.microsoft.HyperConnectionPostMix", 4, lower_hyper_connection_post_mix},
    {"com.microsoft.HyperConnectionPreMix", 2, lower_hyper_connection_pre_mix},
    {"com.microsoft.LinearAttention", 6, lower_microsoft_linear_attention},
    {"com.microsoft.LinearAttentionGate", 4, lower_linear_attention_gate},
    {"com.microsoft.MRotaryEmbedding", 4, lower_multimodal_rotary_embedding},
    {"com.microsoft.MatMulBnb4", 3, lower_mat_mul_bnb4},
    {"com.microsoft.MoE", 8, lower_experts},
    {"com.microsoft.MoEGroupRouter", 3, lower_expert_group_router},
    {"com.microsoft.NGramHashMapping", 7, lower_ngram_hashes},
    {"com.microsoft.NGramRepeatBlock", 2, lower_ngram_repeat_block},
    {"com.microsoft.ScaledSiLU", 2, lower_scaled_silu},
    {"com.microsoft.SparseAttention", 11, lower_sparse_attention},
    {"com.microsoft.VarlenCausalConvWithState", 8, lower_ragged_causal_conv},
    {"com.microsoft.VarlenNGramHashMapping", 10, lower_ragged_ngram_hashes},
});

static_assert(std::ranges::is_sorted(kTransformerLowerings, {}, &Lowering::type));

}  // namespace

std::span<const Lowering> transformer_lowerings() { return kTransformerLowerings; }

}  // namespace ferrule::onnx
