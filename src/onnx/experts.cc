// A mixture of experts: each token goes through the few small networks that its router rates
// highest.
#include <limits>

#include "onnx/lowering.h"
#include "onnx/transformer_lowering.h"
#include "ops/products/transformer.h"
#include "ops/quantized/packing.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

constexpr std::size_t kRouter = 1;
constexpr std::size_t kRouterWeights = 14;

/// The zero points of whole columns share bytes along the columns. This makes them floats.
Value* zeros_by_column(Composer& c, Value* zeros, int64_t bits, int64_t experts, int64_t columns) {
  const int64_t padded = round_up(columns, 4);
  const ops::Packing list{experts, columns, bits, padded};
  Value* missing = c("Sub", {c.integers({list.column_bytes()}), c.size(zeros, 1)});
  Value* codes = c("Pad", {zeros, c.join({c.integers({0, 0, 0}), missing})});
  const auto each = [&](float number) {
    return c.constant(Tensor::from({experts}, std::vector<float>(experts, number)));
  };
  return c.add(std::make_shared<ops::UnpackNBits>(list), {codes, each(1), each(0)}, 1)[0];
}

/// Layer 1, 2 or 3 of the experts in `chosen` [M, S], from x [M, K] to [M, S, N].
using ExpertLayer = Value* (*)(Composer& c, std::size_t layer, Value* x, Value* chosen);

/// The weights lie as [E, N, K], though older models declare [E, K, N].
Value* apply_float_experts(Composer& c, std::size_t layer, Value* x, Value* chosen) {
  Value* weights = c.widened(c.input(2 * layer));
  const Dim depth = dim_of(x, 1);
  const bool is_old = !differs(dim_of(weights, 1), depth);
  ops::expect_shape(ranked(weights),
                    {dim_of(c.input(kRouter), 1), Dim::unknown(), is_old ? Dim::unknown() : depth},
                    format("fc{}_experts_weights", layer));
  weights = c.reshape(weights, {c.size(weights, 0), c.integers({-1}), c.size(x, 1)});
  return c("GroupedMatMul", {x, weights, chosen, c.widened(c.optional((2 * layer) + 1))},
           {{"transB", 1}});
}

Value* apply_quantized_experts(Composer& c, std::size_t layer, Value* x, Value* chosen) {
  const ops::Attributes& attributes = c.attributes();
  const std::size_t first = (3 * layer) - 1;
  Value* codes = c.input(first);
  ops::expect_rank(ranked(codes), 3, format("fc{}_experts_weights", layer));
  const std::optional<Shape> shape = codes->shape ? to_shape(codes->dims()) : std::nullopt;
  if (!shape) throw LeftOpen();
  const int64_t bits = ops::code_bits(attributes, format("fc{}_expert_weight_bits", layer),
                                      ops::code_bits(attributes, "expert_weight_bits"));
  if (element_count(*shape) == 0) invalid("fc{}_experts_weights: it is empty", layer);
  const int64_t experts = (*shape)[0];
  const int64_t depth = (*shape)[2] * 8 / bits;
  const int64_t block = ops::bounded(attributes, "block_size", 0, 0);
  const ops::Packing packing{experts * (*shape)[1], depth, bits, block > 0 ? block : depth,
                             attributes.get<int64_t>("accuracy_level", 0) == ops::kInt8Accuracy};
  Value* zeros = c.optional(10 + layer);
  if (zeros != nullptr && known_rank(zeros) == 2) {
    zeros = zeros_by_column(c, zeros, bits, experts, (*shape)[1]);
  }
  Value* scales = c.input(first + 1);
  Value* bias = c.widened(c.optional(first + 2));
  if (packing.is_regular()) {
    return c.add(std::make_shared<ops::GroupedMatMul>(packing),
                 {x, codes, chosen, bias, scales, zeros}, 1)[0];
  }
  Value* weights = c.add(std::make_shared<ops::UnpackNBits>(packing), {codes, scales, zeros}, 1)[0];
  return c("GroupedMatMul",
           {x, c.reshape(weights, {c.integers({experts, -1, depth})}), chosen, bias},
           {{"transB", 1}});
}

/// `fusion` says where the two halves lie: in layers 1 and 3, in turns, or one after the other.
Value* swiglu(Composer& c, Value* first, Value* third) {
  const ops::Attributes& attributes = c.attributes();
  const int64_t fusion = ops::bounded(attributes, "swiglu_fusion", 0, 0);
  if (fusion > 2 || (fusion > 0 && third != nullptr))
    invalid("attribute \"swiglu_fusion\": {} does not suit these weights", fusion);
  Value* gate = first;
  Value* linear = third;
  if (third == nullptr) {
    Value* end = c.size(first, 2);
    Value* half = c("Div", {end, c.integers({2})});
    const bool alternate = fusion != 2;
    gate = c.slice(first, 2, c.integers({0}), alternate ? end : half, alternate ? 2 : 1);
    linear = c.slice(first, 2, alternate ? c.integers({1}) : half, end, alternate ? 2 : 1);
  }
  const auto number = [&](double value) { return c.number(value, DataType::Float32); };
  if (const auto limit = attributes.find<float>("swiglu_limit")) {
    gate = c("Clip", {gate, nullptr, number(*limit)});
    linear = c("Clip", {linear, number(-*limit), number(*limit)});
  }
  gate = c.add("Swish", {gate}, {{{"alpha", attributes.get("activation_alpha", 1.0F)}}})[0];
  return c("Mul", {gate, c("Add", {linear, number(attributes.get("activation_beta", 0.0F))})});
}

/// Their ratings and their numbers. Of equal ones the last wins, as in ONNX Runtime.
Values best_experts(Composer& c) {
  refuse_flags(c, {"use_sparse_mixer", "swiglu_limit_after_activation"});
  Value* ratings = c.widened(c.input(kRouter));
  ops::expect_shape(ranked(ratings), {Dim::unknown(), dim_of(c.input(2), 0)}, "router_probs");
  Value* reversed = c.slice(ratings, 1, c.integers({-1}), c.integers({INT64_MIN}), -1);
  const Values best =
      c.add("TopK", {reversed, c.integers({ops::bounded(c.attributes(), "k", 1, 1)})}, {}, 2);
  return {best[0], c("Sub", {c("Sub", {c.size(ratings, 1), c.integers({1})}), best[1]})};
}

/// `third` may be null.
Value* hidden_layer(Composer& c, Value* first, Value* third) {
  const auto type = ops::choice<std::string_view>(c.attributes(), "activation_type",
                                                  {{"relu", "Relu"},
                                                   {"gelu", "Gelu"},
                                                   {"silu", "Swish"},
                                                   {"identity", "Identity"},
                                                   {"swiglu", ""}});
  if (type.empty()) return swiglu(c, first, third);
  Value* y = c.add(type, {first}, {{{"approximate", "tanh"}}})[0];
  return third != nullptr ? c("Mul", {y, third}) : y;
}

/// The sum of the chosen experts' results, each times its share.
Values mix_experts(Composer& c, Value* chosen, Value* shares, ExpertLayer apply, bool has_third) {
  const auto as_rows = [&](Value* x) { return c("Flatten", {x}, {{"axis", -1}}); };
  Value* x = as_rows(c.widened(c.input(0)));
  Value* first = apply(c, 1, x, chosen);
  Value* hidden = hidden_layer(c, first, has_third ? apply(c, 3, x, chosen) : nullptr);
  Value* each = apply(c, 2, as_rows(hidden), c("Flatten", {chosen}, {{"axis", 2}}));
  Value* y = c("MatMul", {c.unsqueeze(shares, {1}),
                          c.reshape(each, {c("Shape", {shares}), c.size(each, 2)})});
  return {c.cast(c.reshape(y, {c("Shape", {c.input(0)})}), c.input(0)->type)};
}

/// x with `others` everywhere but at the `count` places where `ratings` are highest, in each row.
Value* keep_best(Composer& c, Value* x, Value* ratings, Value* count, Value* others) {
  Value* places = c.add("TopK", {ratings, count}, {}, 2)[1];
  return c("ScatterElements",
           {c("Expand", {others, c("Shape", {x})}), places,
            c("GatherElements", {x, places}, {{"axis", 1}})},
           {{"axis", 1}});
}

}  // namespace

// (logits, bias, projection?) to (router, biased scores, scores). The router has the logarithms of
// the best scores within the best groups of experts. A group is rated by its few best.
Values lower_expert_group_router(Composer& c) {
  const ops::Attributes& attributes = c.attributes();
  const DataType type = DataType::Float32;
  Value* logits = c("Flatten", {c.widened(c.input(0))}, {{"axis", -1}});
  if (Value* projection = c.widened(c.optional(2)))
    logits = c("Gemm", {logits, projection}, {{"transB", 1}});
  ops::expect_shape(ranked(c.input(1)), {dim_of(logits, 1)}, "expert_bias");
  Value* scores = c("Sigmoid", {logits});
  Value* biased = c("Add", {scores, c.widened(c.input(1))});

  const auto count = [&](std::string_view name, std::optional<int64_t> fallback) {
    return c.integers({ops::bounded(attributes, name, 1, fallback)});
  };
  Value* size = quotient(c, c.size(biased, 1), count("n_group", 1));
  Value* groups = split_last_axis(c, biased, {count("n_group", 1), size});
  Value* leaders = c.add("TopK", {groups, c("Min", {count("group_topk", 2), size})}, {}, 2)[0];
  Value* ratings = c("ReduceSum", {leaders, c.integers({2})}, {{"keepdims", 0}});
  Value* bars =
      keep_best(c, c("Expand", {c.number(0, type), c("Shape", {ratings})}), ratings,
                count("topk_group", 1), c.number(-std::numeric_limits<double>::infinity(), type));
  Value* eligible = c.reshape(c("Add", {groups, c.unsqueeze(bars, {2})}), {c("Shape", {biased})});
  Value* chosen = c("Min", {count("top_k", {}), c("Mul", {count("topk_group", 1), size})});
  Value* router = keep_best(c, c("Log", {c("Max", {scores, c.number(1e-20, type)})}), eligible,
                            chosen, c.number(attributes.get("router_sentinel", -10000.0F), type));
  return {c.cast(router, c.input(0)->type), biased, scores};
}

// (x, router), then (weights, bias?) for each of three layers.
Values lower_experts(Composer& c) {
  const Values best = best_experts(c);
  Value* shares = ops::flag(c.attributes(), "normalize_routing_weights")
                      ? c("Softmax", {best[0]})
                      : c("GatherElements", {c("Softmax", {c.widened(c.input(kRouter))}), best[1]},
                          {{"axis", 1}});
  return mix_experts(c, best[1], shares, apply_float_experts, c.optional(6) != nullptr);
}

// (x, router), then (weights, scales, bias?) for each of three layers, a zero point for each, and
// router_weights.
Values lower_quantized_experts(Composer& c) {
  const ops::Attributes& attributes = c.attributes();
  if (attributes.get<std::string>("quant_type", "int") != "int")
    unsupported("attribute \"quant_type\": only \"int\" is supported");
  if (attributes.get<int64_t>("weights_prepacked", 0) > 0)
    unsupported("attribute \"weights_prepacked\" is not supported");
  const Values best = best_experts(c);
  Value* shares = c("Softmax", {best[0]});
  if (Value* given = c.widened(c.optional(kRouterWeights))) {
    shares = c("GatherElements", {given, best[1]}, {{"axis", 1}});
    if (ops::flag(attributes, "normalize_routing_weights"))
      shares = c("Div", {shares, c("ReduceSum", {shares, c.integers({1})})});
  }
  return mix_experts(c, best[1], shares, apply_quantized_experts, c.optional(8) != nullptr);
}

}  // namespace ferrule::onnx
