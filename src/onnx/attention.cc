#include <array>
#include <cmath>

#include "onnx/generation.h"
#include "onnx/heads.h"
#include "onnx/lowering.h"
#include "ops/products/attention.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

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

  /// Null if each sequence has all the keys, and positions do not matter or start at 0.
  Value* spans(Composer& c) const {
    const DataType type = DataType::Int64;
    if (key_counts != nullptr) {
      ops::expect_type(key_counts->type, ops::Types::Index, "nonpad_kv_seqlen");
      ops::expect_shape(ranked(key_counts), {dim_of(q, 0)}, "nonpad_kv_seqlen");
      Value* ends = c.reshape(c.cast(key_counts, type), {c.size(q, 0), c.integers({1, 1, 1, 1})});
      return c.join({c("Sub", {ends, c.size(q, 2)}), c("Mul", {ends, c.number(0, type)}), ends}, 4);
    }
    if (past_length == nullptr || !band.is_limited()) return nullptr;
    return c.unsqueeze(c.join({past_length, c.integers({0}), c.size(keys, 2)}), {0, 1, 2, 3});
  }

  /// The result, and then the scores as multiplied, capped, biased and made probabilities. Queries
  /// that share keys get an axis of their own, so that the keys are not copied for each.
  Values run(Composer& c) const {
    check();
    Value* heads = c.size(keys, 1);
    Value* rows = c.join({c.size(q, 0), heads, c("Div", {c.size(q, 1), heads}), c.size(q, 2)});
    const Grouped grouped{c.reshape(c.widened(q), {rows, c.size(q, 3)}),
                          c.transpose(c.unsqueeze(c.widened(keys), {2}), {0, 1, 2, 4, 3}),
                          c.unsqueeze(c.widened(values), {2}), c.join({rows, c.size(keys, 2)}),
                          spans(c)};
    Values results = spelled_out(c, grouped);
    const DataType type = grouped.queries->type;
    if (type == DataType::Float32 && precision.value_or(type) == type) {
      results[0] = as_one_operator(c, grouped);
    }
    for (Value*& result : results) {
      result =
          c.cast(c.reshape(result, {c.size(q, 0), c.size(q, 1), c.size(q, 2), c.size(result, 4)}),
                 q->type);
    }
    return results;
  }

  /// The operands as ops::Attention and AttentionBias take them.
  struct Grouped {
    Value* queries;
    Value* keys;
    Value* values;
    Value* sizes;
    Value* spans;
  };

  Value* as_one_operator(Composer& c, const Grouped& in) const {
    using Zeroes = ops::Attention::Zeroes;
    const DataType type = DataType::Float32;
    ops::Attention::Settings settings{1, zeroes_blind_rows ? Zeroes::Blind : Zeroes::None, band,
                                      std::max(cap, 0.0F)};
    Value* queries = in.queries;
    Value* number = factor(c, type);
    if (number->is_constant()) {
      settings.scale = number->data.data<float>()[0];
    } else {
      queries = c("Mul", {queries, number});
    }
    Value* bias = mask != nullptr ? c.add(ops::make_attention_bias(type, {}, pads_one_column),
                                          {in.sizes, mask}, 2)[0]
                                  : nullptr;
    return c.add(std::make_shared<ops::Attention>(settings),
                 {queries, in.keys, c.cast(in.values, type), bias, in.spans}, 1)[0];
  }

  /// For the outputs that hold scores, and for other types. What nothing reads is pruned.
  Values spelled_out(Composer& c, const Grouped& in) const {
    const DataType type = in.queries->type;
    Value* scores = c("Mul", {c("MatMul", {in.queries, in.keys}), factor(c, type)});
    Value* capped = scores;
    if (cap > 0)
      capped =
          c("Mul", {c("Tanh", {c("Div", {scores, c.number(cap, type)})}), c.number(cap, type)});
    Values bias(2);
    if (mask != nullptr || key_counts != nullptr || band.is_limited()) {
      bias = c.add(ops::make_attention_bias(type, band, pads_one_column),
                   {in.sizes, mask, in.spans}, 2);
    }
    Value* biased = c.plus(capped, bias[0]);
    Value* weights = c.cast(c("Softmax", {c.cast(biased, precision.value_or(type))}), type);
    Value* y = c("MatMul", {weights, c.cast(in.values, type)});
    if (zeroes_blind_rows) {
      weights = c("Where", {bias[1], c.number(0, type), weights});
      y = c("Where", {bias[1], c.number(0, type), y});
    }
    return {y, scores, capped, biased, weights};
  }

  Value* q;
  Value* keys;
  Value* values;
  Value* mask = nullptr;
  Value* key_counts = nullptr;
  Value* past_length = nullptr;
  ops::Band band = {};
  bool pads_one_column = false;
  bool zeroes_blind_rows = false;
  std::optional<float> scale = {};
  float cap = 0;
  std::optional<DataType> precision = {};
};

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
  Value* places = count_to(c, c.size(keys, 2));
  return c("Or", {c("GreaterOrEqual", {places, c("Gather", {rows, c.number(0, type)})}),
                  c("Less", {places, c("Gather", {rows, c.number(1, type)})})});
}

/// The result, and the scores with their biases.
Values run_as_microsoft(Composer& c, Attention attention, Value* mask, Value* bias) {
  attention.mask = c.widened(bias);
  if (mask != nullptr) {
    const DataType type = bias != nullptr ? attention.mask->type : DataType::Float32;
    Value* filter = c.number(c.attributes().get("mask_filter_value", -10000.0F), type);
    attention.mask =
        c.plus(c("Where", {hidden_keys(c, mask, attention.keys), filter, c.number(0, type)}),
               attention.mask);
  }
  if (ops::flag(c.attributes(), "unidirectional")) attention.band.after = 0;
  if (const float scale = c.attributes().get("scale", 0.0F); scale != 0) attention.scale = scale;
  const Values results = attention.run(c);
  return {merge_heads(c, results[0]), results[3]};
}

/// Queries, keys or values, as `part` is 0, 1 or 2, with their share of `bias`. Keys and values
/// whose heads are already split have had theirs.
Value* biased_heads(Composer& c, Values operands, int64_t part, Value* bias) {
  Value* x = operands[part];
  if (part > 0 && known_rank(x) == 4) return x;
  if (bias != nullptr) {
    Value* start = c("Mul", {c.size(operands[0], -1), c.integers({part})});
    x = c("Add", {x, c.slice(bias, 0, start, c("Add", {start, c.size(x, -1)}))});
  }
  return split_heads(c, x, ops::bounded(c.attributes(), "num_heads", 1),
                     std::array{"query", "key", "value"}[part]);
}

/// The indices as int64. A run fails unless they are from zero to below `size`.
Value* checked_indices(Composer& c, Value* indices, Value* size, std::string_view what) {
  ops::expect_type(indices->type, ops::Types::Index, what);
  indices = c.cast(indices, DataType::Int64);
  Value* is_negative = c("Less", {indices, c.number(0, DataType::Int64)});
  return c("Gather", {count_to(c, size), c("Where", {is_negative, size, indices})});
}

/// For each row and each of `length` past positions, the row of the cache that holds it, as
/// [B, 1, length, 1]. `indirection` is [B / beams, beams, capacity], and numbers a prompt's beams.
Value* rows_of_beams(Composer& c, Value* indirection, Value* rows, Value* length) {
  ops::expect_rank(ranked(indirection), 3, "cache_indirection");
  Value* beams = c.size(indirection, 1);
  Value* own = checked_indices(c, c.slice(indirection, 2, c.integers({0}), length), beams,
                               "cache_indirection");
  Value* firsts = c("Mul", {c.unsqueeze(count_to(c, c.size(indirection, 0)), {1, 2}), beams});
  return c.reshape(c("Add", {own, firsts}), {rows, c.integers({1}), length, c.integers({1})});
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
      .band = {ops::bounded(attributes, "left_window_size", -1, -1),
               ops::flag(attributes, "is_causal")
                   ? 0
                   : ops::bounded(attributes, "right_window_size", -1, -1)},
      .pads_one_column = attributes.opset >= 24,
      .scale = attributes.find<float>("scale"),
      .cap = attributes.get("softcap", 0.0F),
  };
  attention.zeroes_blind_rows =
      c.optional(3) != nullptr || c.optional(6) != nullptr || attention.band.before >= 0;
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
  refuse_flags(c, {"do_rotary", "past_present_share_buffer"});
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
  Values outputs{run_as_microsoft(c, attention, mask, bias)[0]};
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
// present_value).
Values lower_multi_head_attention(Composer& c) {
  if (c.optional(1) == nullptr || c.optional(2) == nullptr)
    unsupported("packed queries, keys and values are not supported");
  if (c.input_count() > 8)
    unsupported("a cache that is shared between past and present is not supported");
  const auto operand = [&](int64_t part) {
    return biased_heads(c, {c.input(0), c.input(1), c.input(2)}, part, c.optional(3));
  };
  Attention attention{operand(0), operand(1), operand(2)};
  attention.remember(c, c.optional(6), c.optional(7));
  return {run_as_microsoft(c, attention, c.optional(4), c.optional(5))[0], attention.keys,
          attention.values};
}

// (q, k?, v?, mask?, attention_bias?, past_key?, past_value?, past_length?, beam_width?,
// cache_indirection?, bias?) to (y, present_key, present_value, scores), for one new token. Without
// k and v, q holds all three. The caches have a fixed capacity.
Values lower_decoder_masked_attention(Composer& c) {
  const bool is_packed = c.optional(1) == nullptr && c.optional(2) == nullptr;
  const Values operands = is_packed ? c.add("Split", {c.input(0)}, {{{"axis", -1}}}, 3)
                                    : Values{c.input(0), c.input(1), c.input(2)};
  const auto operand = [&](int64_t part) {
    return biased_heads(c, operands, part, c.optional(10));
  };
  Attention attention{operand(0), operand(1), operand(2)};
  const Dims one_token{dim_of(attention.q, 0), dim_of(attention.q, 1), 1, dim_of(attention.q, 3)};
  ops::expect_shape(ranked(attention.q), one_token, "query");
  Values presents{attention.keys, attention.values};
  if (c.optional(5) != nullptr || c.optional(6) != nullptr) {
    if (!ops::flag(c.attributes(), "past_present_share_buffer"))
      unsupported("a cache needs the attribute \"past_present_share_buffer\"");
    if (c.optional(8) != nullptr && c.optional(9) == nullptr)
      invalid("beam_width needs cache_indirection");
    Value* length = checked_indices(c, c.reshape(c.input(7), {c.integers({1})}),
                                    c.size(c.input(5), 2), "past_sequence_length");
    Value* rows = c.optional(9) != nullptr
                      ? rows_of_beams(c, c.input(9), c.size(attention.q, 0), length)
                      : nullptr;
    Values pasts;
    for (std::size_t i = 0; i < 2; ++i) {
      Value* cache = c.input(5 + i);
      ops::expect_shape(ranked(presents[i]), one_token, i == 0 ? "key" : "value");
      Value* place = c("Expand", {length, c.sizes(presents[i], 0, 4)});
      presents[i] = c("ScatterElements", {cache, place, presents[i]}, {{"axis", 2}});
      Value* past = c.slice(cache, 2, c.integers({0}), length);
      pasts.push_back(rows != nullptr
                          ? c("GatherElements", {past, c("Expand", {rows, c.sizes(past, 0, 4)})})
                          : past);
    }
    attention.remember(c, pasts[0], pasts[1]);
  }
  const Values results = run_as_microsoft(c, attention, c.optional(3), c.optional(4));
  return {results[0], presents[0], presents[1], results[1]};
}

}  // namespace ferrule::onnx
