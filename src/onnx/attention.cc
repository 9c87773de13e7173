#include <array>
#include <cmath>

#include "onnx/lowering.h"
#include "ops/products/transformer.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// [B, L, heads * D] as [B, L, heads, D].
Value* unfold_heads(Composer& c, Value* x, int64_t heads, std::string_view what) {
  ops::expect_rank(ranked(x), 3, what);
  const Dim width = dim_of(x, 2);
  if (width.is_constant() && width.value() % heads != 0) {
    invalid("{}: {} does not divide into {} heads", what, to_string(x->dims()), heads);
  }
  return c.reshape(x, {c.size(x, 0), c.size(x, 1), c.integers({heads}),
                       c("Div", {c.size(x, 2), c.integers({heads})})});
}

/// [B, L, heads * D] as [B, heads, L, D].
Value* split_heads(Composer& c, Value* x, int64_t heads, std::string_view what) {
  return c.transpose(unfold_heads(c, x, heads, what), {0, 2, 1, 3});
}

/// The reverse.
Value* merge_heads(Composer& c, Value* x) {
  return c.reshape(c.transpose(x, {0, 2, 1, 3}),
                   {c.size(x, 0), c.size(x, 2), c("Mul", {c.size(x, 1), c.size(x, 3)})});
}

/// What all kinds of attention share. The tensors are [B, heads, length, size].
struct Attention {
  void remember(Composer& c, Value* past_keys, Value* past_values) {
    if ((past_keys == nullptr) != (past_values == nullptr))
      invalid("expected both past_key and past_value, or neither");
    if (past_keys == nullptr) return;
    past_length = c.size(past_keys, 2);
    keys = c.join({past_keys, keys}, 2);
    values = c.join({past_values, values}, 2);
  }

  void check() const {
    const Dim any = Dim::unknown();
    ops::expect_rank(ranked(q), 4, "query");
    ops::expect_shape(ranked(keys), {dim_of(q, 0), any, any, dim_of(q, 3)}, "key");
    ops::expect_shape(ranked(values), {dim_of(q, 0), dim_of(keys, 1), dim_of(keys, 2), any},
                      "value");
    ops::common_type(std::array{q->type, keys->type}, ops::Types::Float);
    const Dim heads = dim_of(q, 1);
    const Dim shared = dim_of(keys, 1);
    if (shared == 0 ||
        (heads.is_constant() && shared.is_constant() && heads.value() % shared.value() != 0)) {
      invalid("{} heads of queries cannot share {} heads of keys", to_string(heads),
              to_string(shared));
    }
  }

  /// The factor of the scores, in `type`.
  Value* factor(Composer& c, DataType type) const {
    if (scale) return c.number(*scale, type);
    const Dim size = dim_of(q, 3);
    if (size.is_constant()) return c.number(1 / std::sqrt(static_cast<double>(size.value())), type);
    return c("Reciprocal", {c("Sqrt", {c.cast(c.size(q, 3), type)})});
  }

  /// The result, and then the scores as multiplied, capped, biased and made probabilities. Queries
  /// that share keys get an axis of their own, so that the keys are not copied for each.
  Values run(Composer& c) const {
    check();
    Value* heads = c.size(keys, 1);
    Value* rows = c.join({c.size(q, 0), heads, c("Div", {c.size(q, 1), heads}), c.size(q, 2)});
    Value* queries = c.reshape(c.widened(q), {rows, c.size(q, 3)});
    const DataType type = queries->type;
    Value* product =
        c("MatMul", {queries, c.transpose(c.unsqueeze(c.widened(keys), {2}), {0, 1, 2, 4, 3})});
    Value* scores = c("Mul", {product, factor(c, type)});
    Value* capped = scores;
    if (cap > 0)
      capped =
          c("Mul", {c("Tanh", {c("Div", {scores, c.number(cap, type)})}), c.number(cap, type)});
    Values bias(2);
    if (mask != nullptr || key_counts != nullptr || visibility.left >= 0 || visibility.right >= 0) {
      Value* sizes =
          c.join({rows, c.size(keys, 2), past_length != nullptr ? past_length : c.integers({0})});
      bias = c.add(ops::make_attention_bias(type, visibility), {sizes, mask, key_counts}, 2);
    }
    Value* biased = c.plus(capped, bias[0]);
    Value* weights = c.cast(c("Softmax", {c.cast(biased, precision.value_or(type))}), type);
    Value* y = c("MatMul", {weights, c.unsqueeze(c.cast(c.widened(values), type), {2})});
    if (zeroes_blind_rows) {
      weights = c("Where", {bias[1], c.number(0, type), weights});
      y = c("Where", {bias[1], c.number(0, type), y});
    }
    Values results{y, scores, capped, biased, weights};
    for (Value*& result : results) {
      result =
          c.cast(c.reshape(result, {c.size(q, 0), c.size(q, 1), c.size(q, 2), c.size(result, 4)}),
                 q->type);
    }
    return results;
  }

  Value* q;
  Value* keys;
  Value* values;
  Value* mask = nullptr;
  Value* key_counts = nullptr;
  Value* past_length = nullptr;
  ops::Visibility visibility = {};
  bool zeroes_blind_rows = false;
  std::optional<float> scale = {};
  float cap = 0;
  std::optional<DataType> precision = {};
};

/// Whether x is [B, L, heads * D]. Where its rank is open, the attribute that it would need tells.
bool has_folded_heads(Composer& c, const Value* x, std::string_view attribute) {
  return x->shape ? x->rank() != 4 : c.attributes().get<int64_t>(attribute, 0) > 0;
}

/// Which keys a mask of `com.microsoft` hides. It holds each sequence's end and perhaps then each
/// one's start, or is [B, S] or [B, L, S] with zeros where keys are hidden.
Value* hidden_keys(Composer& c, Value* mask, Value* keys) {
  ops::expect_type(mask->type, ops::Types::Index, "mask");
  const std::size_t rank = known_rank(mask);
  if (rank == 2 || rank == 3) {
    return c.unsqueeze(c("LessOrEqual", {mask, c.number(0, mask->type)}),
                       rank == 2 ? Shape{1, 2} : Shape{1});
  }
  const Dim batch = dim_of(keys, 0);
  if (rank != 1 || (differs(dim_of(mask, 0), batch) && differs(dim_of(mask, 0), batch * 2))) {
    unsupported("mask: expected [B], [2 * B], [B, S] or [B, L, S], got {}",
                to_string(mask->dims()));
  }
  const DataType type = DataType::Int64;
  Value* rows =
      c.reshape(c.cast(mask, type), {c.integers({-1}), c.size(keys, 0), c.integers({1, 1, 1})});
  rows = c("Pad", {rows, c.integers({0, 1}), nullptr, c.integers({0})});
  Value* places =
      c("Range", {c.number(0, type), c.reshape(c.size(keys, 2), {}), c.number(1, type)});
  return c("Or", {c("GreaterOrEqual", {places, c("Gather", {rows, c.number(0, type)})}),
                  c("Less", {places, c("Gather", {rows, c.number(1, type)})})});
}

Value* run_as_microsoft(Composer& c, Attention attention, Value* mask, Value* bias) {
  attention.mask = c.widened(bias);
  if (mask != nullptr) {
    const DataType type = bias != nullptr ? attention.mask->type : DataType::Float32;
    Value* filter = c.number(c.attributes().get("mask_filter_value", -10000.0F), type);
    attention.mask =
        c.plus(c("Where", {hidden_keys(c, mask, attention.keys), filter, c.number(0, type)}),
               attention.mask);
  }
  if (ops::flag(c.attributes(), "unidirectional")) attention.visibility.right = 0;
  if (const float scale = c.attributes().get("scale", 0.0F); scale != 0) attention.scale = scale;
  return merge_heads(c, attention.run(c)[0]);
}

}  // namespace

Values lower_attention(Composer& c) {
  const ops::Attributes& attributes = c.attributes();
  const bool is_folded = has_folded_heads(c, c.input(0), "q_num_heads");
  const auto operand = [&](std::size_t input, std::string_view heads, std::string_view what) {
    return is_folded ? split_heads(c, c.input(input), ops::bounded(attributes, heads, 1), what)
                     : c.input(input);
  };
  Attention attention{
      .q = operand(0, "q_num_heads", "query"),
      .keys = operand(1, "kv_num_heads", "key"),
      .values = operand(2, "kv_num_heads", "value"),
      .mask = c.optional(3),
      .key_counts = c.optional(6),
      .visibility = {ops::bounded(attributes, "left_window_size", -1, -1),
                     ops::flag(attributes, "is_causal")
                         ? 0
                         : ops::bounded(attributes, "right_window_size", -1, -1),
                     attributes.opset >= 24},
      .scale = attributes.find<float>("scale"),
      .cap = attributes.get("softcap", 0.0F),
  };
  attention.zeroes_blind_rows =
      c.optional(3) != nullptr || c.optional(6) != nullptr || attention.visibility.left >= 0;
  if (const auto number = attributes.find<int64_t>("softmax_precision"))
    attention.precision = ops::to_data_type(*number);
  if (c.optional(4) != nullptr && c.optional(6) != nullptr)
    invalid("nonpad_kv_seqlen cannot be combined with past_key");
  const auto mode = attributes.get<int64_t>("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3)
    invalid("attribute \"qk_matmul_output_mode\": expected 0 to 3, got {}", mode);
  attention.remember(c, c.optional(4), c.optional(5));
  const Values results = attention.run(c);
  return {is_folded ? merge_heads(c, results[0]) : results[0], attention.keys, attention.values,
          results[1 + mode]};
}

Values lower_flex_attention(Composer& c) {
  const Attention attention{c.input(0), c.input(1), c.input(2)};
  attention.check();
  Value* q = c.widened(attention.q);
  const auto precision = c.attributes().find<int64_t>("softmax_precision");
  const DataType type = precision ? ops::to_data_type(*precision) : q->type;
  // The bodies see every head of queries, so each gets its keys and values.
  Value* sharers = c("Div", {c.size(q, 1), c.size(attention.keys, 1)});
  const auto for_each_head = [&](Value* x) {
    Value* repeated = c(
        "Expand", {c.unsqueeze(x, {2}), c.join({c.integers({1, 1}), sharers, c.integers({1, 1})})});
    return c.reshape(repeated, {c.sizes(q, 0, 2), c.sizes(x, 2, 4)});
  };
  const auto scale = c.attributes().find<float>("scale");
  Value* scores =
      c("MatMul", {q, c.transpose(for_each_head(c.widened(attention.keys)), {0, 1, 3, 2})});
  scores = c("Mul", {scores, scale ? c.number(*scale, q->type) : attention.factor(c, q->type)});
  scores = c.cast(c.apply_body("score_mod", c.cast(scores, type)), type);
  Value* weights = c.cast(c.apply_body("prob_mod", c("Softmax", {scores})), type);
  return {c.cast(c("MatMul", {weights, for_each_head(c.cast(attention.values, type))}),
                 attention.values->type)};
}

Values attend_projected(Composer& c, Value* projected, Value* mask, Value* past, Value* bias) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (ops::flag(c.attributes(), name)) unsupported("attribute \"{}\" is not supported", name);
  }
  const int64_t heads = ops::bounded(c.attributes(), "num_heads", 1);
  const Shape widths = ops::bounded_list(c.attributes(), "qkv_hidden_sizes", 1);
  const Values parts = c.add("Split", {projected, widths.empty() ? nullptr : c.integers(widths)},
                             {{{"axis", -1}}}, 3);
  Attention attention{split_heads(c, parts[0], heads, "query"),
                      split_heads(c, parts[1], heads, "key"),
                      split_heads(c, parts[2], heads, "value")};
  if (past != nullptr) {
    const auto half = [&](double index) {
      return c("Gather", {past, c.number(index, DataType::Int64)});
    };
    attention.remember(c, half(0), half(1));
  }
  Values outputs{run_as_microsoft(c, attention, mask, bias)};
  if (widths.empty() || widths[1] == widths[2]) {
    outputs.push_back(
        c.join({c.unsqueeze(attention.keys, {0}), c.unsqueeze(attention.values, {0})}));
  }
  return outputs;
}

// (x, weights, bias?, mask?, past?, attention_bias?).
Values lower_microsoft_attention(Composer& c) {
  return attend_projected(c, c.plus(c("MatMul", {c.input(0), c.input(1)}), c.optional(2)),
                          c.optional(3), c.optional(4), c.optional(5));
}

// (q, k, v, bias?, mask?, attention_bias?, past_key?, past_value?) to (y, present_key,
// present_value). Keys and values whose heads are already split have had their bias.
Values lower_multi_head_attention(Composer& c) {
  if (c.optional(1) == nullptr || c.optional(2) == nullptr)
    unsupported("packed queries, keys and values are not supported");
  if (c.input_count() > 8)
    unsupported("a cache that is shared between past and present is not supported");
  const int64_t heads = ops::bounded(c.attributes(), "num_heads", 1);
  const auto operand = [&](std::size_t input, std::string_view what) {
    Value* x = c.input(input);
    if (input > 0 && known_rank(x) == 4) return x;
    if (Value* bias = c.optional(3)) {
      Value* start = c("Mul", {c.size(c.input(0), -1), c.integers({static_cast<int64_t>(input)})});
      x = c("Add", {x, c.slice(bias, 0, start, c("Add", {start, c.size(x, -1)}))});
    }
    return split_heads(c, x, heads, what);
  };
  Attention attention{operand(0, "query"), operand(1, "key"), operand(2, "value")};
  attention.remember(c, c.optional(6), c.optional(7));
  return {run_as_microsoft(c, attention, c.optional(4), c.optional(5)), attention.keys,
          attention.values};
}

// (x, cosines, sines, positions?): turns pairs of elements at the start of each head.
Values lower_rotary_embedding(Composer& c) {
  const bool is_folded = has_folded_heads(c, c.input(0), "num_heads");
  const bool interleaved = ops::flag(c.attributes(), "interleaved");
  const int64_t stated = ops::bounded(c.attributes(), "rotary_embedding_dim", 0, 0);
  Value* x = c.widened(c.input(0));
  if (is_folded) x = unfold_heads(c, x, ops::bounded(c.attributes(), "num_heads", 1), "input");
  const Dim turned = stated > 0 ? stated : dim_of(x, 3);
  if (turned.is_constant() &&
      (turned.value() % 2 != 0 || (dim_of(x, 3).is_constant() && stated > dim_of(x, 3).value()))) {
    invalid("expected an even number of rotated elements within a head of {}, got {}",
            to_string(dim_of(x, 3)), turned.value());
  }
  const auto table = [&](std::size_t input, std::string_view what) {
    Value* rows =
        c.optional(3) != nullptr ? c("Gather", {c.input(input), c.input(3)}) : c.input(input);
    ops::expect_shape(ranked(rows), {Dim::unknown(), Dim::unknown(), floor_divide(turned, 2)},
                      what);
    return c.unsqueeze(c.widened(rows), {is_folded ? 2 : 1});
  };
  Value* cosines = table(1, "cos_cache");
  Value* sines = table(2, "sin_cache");
  Value* end = stated > 0 ? c.integers({stated}) : c.size(x, 3);
  Value* half = c("Div", {end, c.integers({2})});
  Value* a = c.slice(x, 3, c.integers({0}), interleaved ? end : half, interleaved ? 2 : 1);
  Value* b = c.slice(x, 3, interleaved ? c.integers({1}) : half, end, interleaved ? 2 : 1);
  Values parts{c("Sub", {c("Mul", {a, cosines}), c("Mul", {b, sines})}),
               c("Add", {c("Mul", {a, sines}), c("Mul", {b, cosines})})};
  if (interleaved) {
    parts = {c.reshape(c.join({c.unsqueeze(parts[0], {4}), c.unsqueeze(parts[1], {4})}, 4),
                       {c.sizes(x, 0, 3), end})};
  }
  if (stated > 0) parts.push_back(c.slice(x, 3, end, c.size(x, 3)));
  return {c.cast(c.reshape(c.join(parts, 3), {c("Shape", {c.input(0)})}), c.input(0)->type)};
}

}  // namespace ferrule::onnx
