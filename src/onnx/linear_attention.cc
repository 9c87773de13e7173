// Layers that carry a state of fixed size from token to token: linear attention, its gates, and the
// short convolution before it.
#include <array>

#include "onnx/heads.h"
#include "onnx/ragged.h"
#include "onnx/transformer_lowering.h"
#include "ops/products/transformer.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

struct Convolved {
  Value* y;
  Value* seen;  ///< The past, and then x.
};

/// For x [B, C, L], bias? and past [B, C, (K - 1) * dilation]?. Input 1 is the weights [C, 1, K].
Convolved convolve_causally(Composer& c, Value* x, Value* bias, Value* past) {
  Value* weights = c.input(1);
  ops::expect_rank(ranked(x), 3, "input");
  ops::expect_shape(ranked(weights), {dim_of(x, 1), 1, Dim::unknown()}, "weight");
  const Dim channels = ops::merge(dim_of(x, 1), dim_of(weights, 0));
  if (!channels.is_constant()) throw LeftOpen();
  const int64_t dilation = ops::bounded(c.attributes(), "dilation", 1, 1);
  const bool has_silu = ops::choice<bool>(c.attributes(), "activation",
                                          {{"none", false}, {"silu", true}, {"swish", true}});
  Value* history =
      c("Mul", {c("Sub", {c.size(weights, 2), c.integers({1})}), c.integers({dilation})});
  Value* shape = c.join({c.sizes(x, 0, 2), history});
  ops::expect_shape(ranked(past), {dim_of(x, 0), channels, (dim_of(weights, 2) - 1) * dilation},
                    "past_state");
  past = past != nullptr ? c.reshape(past, {shape}) : c("Expand", {c.number(0, x->type), shape});
  Value* seen = c.join({past, x}, 2);
  // One more place, which is cut off again, lets the window fit where x is empty.
  const bool may_be_empty = !differs(dim_of(x, 2), 0);
  const ops::Attributes window{{{"group", channels.value()},
                                {"dilations", Shape{dilation}},
                                {"pads", Shape{0, may_be_empty ? 1 : 0}}}};
  Value* y = c.add("Conv", {c.widened(seen), c.widened(weights), c.widened(bias)}, window)[0];
  if (has_silu) y = c("Mul", {y, c("Sigmoid", {y})});
  if (may_be_empty) y = c.slice(y, 2, c.integers({0}), c.size(x, 2));
  return {c.cast(y, x->type), seen};
}

Values convolved_with_state(Composer& c, Value* x, Value* past) {
  const auto [y, seen] = convolve_causally(c, x, c.optional(2), past);
  return {y, c.slice(seen, 2, c.size(x, 2), c.integers({INT64_MAX}))};
}

/// [B, L, H, D] as [B, L, heads, D], with each head repeated in place.
Value* repeat_heads(Composer& c, Value* x, Value* heads, std::string_view what) {
  const Dim given = dim_of(x, 2);
  const Dim wanted = heads->elements().value_or(ops::unknown_dims(1))[0];
  if (given.is_constant() && wanted.is_constant()) {
    if (given == wanted) return x;
    if (given == 0 || wanted.value() % given.value() != 0)
      invalid("{}: its {} heads cannot serve {} of values", what, given.value(), wanted.value());
  }
  Value* repeats = c.join({quotient(c, heads, c.size(x, 2)), c.integers({1})});
  return c.reshape(c("Expand", {c.unsqueeze(x, {3}), repeats}),
                   {c.sizes(x, 0, 2), heads, c.size(x, 3)});
}

/// `scale * softplus(x + bias)`.
Value* softplus_decay(Composer& c, Value* x, Value* bias, Value* scale) {
  return c("Mul", {c("Softplus", {c("Add", {x, bias})}), scale});
}

/// LinearAttention with the heads on an axis of their own, and its gates and norms built in.
class GatedDeltaNet {
 public:
  explicit GatedDeltaNet(Composer& c) : c_(c), token_axes_(count_token_axes()) {}

  Values lower() {
    refuse_flags(c_, {"state_update_capacity"});
    auto [q, k, v] = heads_of_inputs();
    Value* state = c_.widened(c_.optional(kState));
    if (Value* starts = c_.optional(kStarts)) {
      if (token_axes_ != 1) invalid("cu_seqlens: expected inputs without an axis for the batch");
      ragged_.emplace(c_, starts, c_.size(q, 0));
    } else if (token_axes_ == 1 && state == nullptr) {
      invalid("expected cu_seqlens, or an initial_state that gives the batch's size");
    }
    Value* shape = c_("Shape", {v});
    Value* decay = batched(decays(v, dim_of(k, -1)));
    Value* beta = batched(betas(v));
    v = batched(v);
    Value* heads = c_.size(v, 2);
    q = repeat_heads(c_, batched(normalized(q)), heads, "query");
    k = repeat_heads(c_, batched(normalized(k)), heads, "key");
    ops::expect_shape(ranked(state), {dim_of(v, 0), dim_of(v, 2), dim_of(v, 3), dim_of(k, 3)},
                      "initial_state");

    // Each head is a sequence of its own, so that their number may be dynamic.
    Value* sequences = c_("Mul", {c_.size(v, 0), heads});
    const auto swapped = [&](Value* x, Shape order) {
      if (x == nullptr) return x;
      x = c_.transpose(x, std::move(order));
      return c_.reshape(x, {sequences, c_.sizes(x, 2, 4)});
    };
    const auto by_head = [&](Value* x) { return swapped(x, {0, 2, 1, 3}); };
    if (state != nullptr) state = c_.unsqueeze(swapped(state, {0, 1, 3, 2}), {1});
    ops::Attributes attributes = c_.attributes();
    attributes.values["q_num_heads"] = attributes.values["kv_num_heads"] = int64_t{1};
    const Values results = c_.add(
        "LinearAttention",
        {by_head(q), by_head(k), by_head(v), state, by_head(decay), by_head(beta)}, attributes, 2);
    const auto restored = [&](Value* x, Shape order) {
      return c_.transpose(c_.reshape(x, {c_.size(v, 0), heads, c_.sizes(x, -2, INT64_MAX)}),
                          std::move(order));
    };
    Value* y = restored(results[0], {0, 2, 1, 3});
    y = ragged_ ? ragged_->packed(y) : c_.reshape(y, {shape});
    return {c_.cast(y, c_.input(kQuery)->type), restored(results[1], {0, 1, 3, 2})};
  }

 private:
  enum Input : std::uint8_t {
    kQuery,
    kKey,
    kValue,
    kStarts,
    kDecay,
    kBeta,
    kState,
    kLogRates,
    kDecayBias,
  };

  /// 1 for [tokens, ...], and 2 for [B, L, ...].
  int64_t count_token_axes() const {
    if ((c_.optional(kKey) == nullptr) != (c_.optional(kValue) == nullptr))
      invalid("expected both key and value, or neither");
    const int64_t others = c_.optional(kKey) != nullptr ? 2 : 1;
    const auto rank = static_cast<int64_t>(known_rank(c_.input(kQuery)));
    if (rank <= others || rank > others + 2)
      invalid("query: expected {} or {} axes, got {}", others + 1, others + 2, rank);
    return rank - others;
  }

  /// The token axes of the query, and then these.
  Dims for_each_token(const Dims& sizes) const {
    Dims shape(c_.input(kQuery)->dims().begin(), c_.input(kQuery)->dims().begin() + token_axes_);
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return shape;
  }

  /// Each as [tokens..., heads, D].
  std::array<Value*, 3> heads_of_inputs() {
    Value* q = c_.widened(c_.input(kQuery));
    if (Value* k = c_.widened(c_.optional(kKey))) {
      ops::expect_shape(ranked(k), q->dims(), "key");
      ops::expect_shape(ranked(c_.input(kValue)), for_each_token(ops::unknown_dims(2)), "value");
      return {q, k, c_.widened(c_.input(kValue))};
    }
    Value* state = c_.input(kState);
    ops::expect_rank(ranked(state), 4, "initial_state");
    Value* values = c_("Mul", {c_.size(state, 1), c_.size(state, 2)});
    Value* keys = c_("Div", {c_("Sub", {c_.size(q, -1), values}), c_.integers({2})});
    const Values parts = c_.add("Split", {q, c_.join({keys, keys, values})}, {{{"axis", -1}}}, 3);
    const Values heads{c_("Div", {keys, c_.size(state, 3)}), c_.size(state, 3)};
    return {split_last_axis(c_, parts[0], heads), split_last_axis(c_, parts[1], heads),
            split_last_axis(c_, parts[2], {c_.sizes(state, 1, 3)})};
  }

  /// With the token axes as [B, L]. Zeros for keys and decays leave the state as it is.
  Value* batched(Value* x) {
    if (x == nullptr || token_axes_ == 2) return x;
    if (ragged_) return ragged_->padded(x);
    Value* batch = c_.size(c_.input(kState), 0);
    return c_.reshape(x, {batch, c_("Div", {c_.size(x, 0), batch}), c_.sizes(x, 1, 3)});
  }

  Value* normalized(Value* x) {
    if (!ops::flag(c_.attributes(), "qk_l2_norm")) return x;
    Value* squares = c_("ReduceSumSquare", {x, c_.integers({-1})});
    return c_("Div", {x, c_("Sqrt", {c_("Add", {squares, c_.number(1e-12, x->type)})})});
  }

  /// As [tokens..., heads, 1 or D], or null.
  Value* decays(Value* v, const Dim& key_size) {
    enum class Gate : std::uint8_t { None, Softplus, Sigmoid };
    const Gate gate = ops::choice<Gate>(c_.attributes(), "gate_activation",
                                        {{"none", Gate::None},
                                         {"softplus", Gate::Softplus},
                                         {"qwen", Gate::Softplus},
                                         {"sigmoid", Gate::Sigmoid},
                                         {"kda", Gate::Sigmoid}});
    Value* x = c_.widened(c_.optional(kDecay));
    if (x == nullptr) return nullptr;
    const Dim heads = dim_of(v, -2);
    const bool is_for_heads = known_rank(x) < known_rank(v);
    ops::expect_shape(x, for_each_token(is_for_heads ? Dims{heads} : Dims{heads, key_size}),
                      "decay");
    if (is_for_heads) x = c_.unsqueeze(x, {-1});
    if (gate == Gate::None) return x;
    ops::expect_shape(ranked(c_.input(kLogRates)), {heads}, "a_log");
    Value* rates = c_.unsqueeze(c_("Exp", {c_.widened(c_.input(kLogRates))}), {1});
    Value* bias = c_.reshape(c_.widened(c_.input(kDecayBias)), {c_.size(v, -2), c_.integers({-1})});
    if (is_for_heads) ops::expect_shape(ranked(bias), {heads, 1}, "dt_bias");
    if (gate == Gate::Softplus) return softplus_decay(c_, x, bias, c_("Neg", {rates}));
    Value* lowest = c_.number(c_.attributes().get("gate_lower_bound", -5.0F), x->type);
    return c_("Mul", {c_("Sigmoid", {c_("Mul", {c_("Add", {x, bias}), rates})}), lowest});
  }

  /// As [tokens..., heads, 1], or null.
  Value* betas(Value* v) {
    const bool has_sigmoid =
        ops::choice<bool>(c_.attributes(), "beta_activation", {{"none", false}, {"sigmoid", true}});
    Value* x = c_.widened(c_.optional(kBeta));
    if (x == nullptr) return nullptr;
    ops::expect_shape(ranked(x), for_each_token({dim_of(v, -2)}), "beta");
    return c_.unsqueeze(has_sigmoid ? c_("Sigmoid", {x}) : x, {-1});
  }

  Composer& c_;
  const int64_t token_axes_;
  std::optional<Ragged> ragged_;
};

}  // namespace

// (x [B, C, L], weights, bias?, past?) to (y, present).
Values lower_causal_conv(Composer& c) { return convolved_with_state(c, c.input(0), c.optional(3)); }

// The same, but x and the states may be [B, L, ...], with any number of axes for the channels.
Values lower_microsoft_causal_conv(Composer& c) {
  refuse_flags(c, {"state_window", "state_update_capacity", "state_length", "input_channels",
                   "input_channel_offset"});
  if (c.attributes().get<int64_t>("ndim", 1) != 1)
    unsupported("attribute \"ndim\": only 1 is supported");
  if (c.attributes().get<int64_t>("state_channels_last", -1) != -1)
    unsupported("attribute \"state_channels_last\" is not supported");
  if (!ops::flag(c.attributes(), "channels_last")) return lower_causal_conv(c);
  const auto channels_first = [&](Value* x, std::string_view what) {
    if (x == nullptr) return x;
    ops::expect_min_rank(ranked(x), 3, what);
    return c.transpose(c.reshape(x, {c.sizes(x, 0, 2), c.size(c.input(1), 0)}), {0, 2, 1});
  };
  Values outputs = convolved_with_state(c, channels_first(c.input(0), "input"),
                                        channels_first(c.optional(3), "past_state"));
  for (Value*& output : outputs) {
    output =
        split_last_axis(c, c.transpose(output, {0, 2, 1}), {c.sizes(c.input(0), 2, INT64_MAX)});
  }
  return outputs;
}

// (x [tokens, C], weights, starts, bias?, past) to (y, present).
Values lower_ragged_causal_conv(Composer& c) {
  refuse_flags(c, {"state_update_capacity"});
  if (c.optional(6) != nullptr || c.optional(7) != nullptr)
    unsupported("kernel_delta and previous_mask are not supported");
  ops::expect_rank(ranked(c.input(0)), 2, "input");
  const Ragged ragged(c, c.input(2), c.size(c.input(0), 0));
  Value* past = c.input(4);
  const auto [y, seen] =
      convolve_causally(c, c.transpose(ragged.padded(c.input(0)), {0, 2, 1}), c.optional(3), past);
  return {ragged.packed(c.transpose(y, {0, 2, 1})), ragged.latest(seen, past, 3)};
}

// As ONNX's, but the queries and the keys may each have fewer heads than the values, and gates
// that the rule does not use are ignored.
Values lower_microsoft_linear_attention(Composer& c) {
  refuse_flags(c, {"state_window"});
  const int64_t query_heads = ops::bounded(c.attributes(), "q_num_heads", 1);
  const int64_t heads = ops::bounded(c.attributes(), "kv_num_heads", 1);
  const auto folded = [&](Value* x, int64_t count, std::string_view what) {
    x = repeat_heads(c, x, c.integers({count}), what);
    return c.reshape(x, {c.sizes(x, 0, 2), c("Mul", {c.size(x, 3), c.integers({count})})});
  };
  Value* q = unfold_heads(c, c.widened(c.input(0)), query_heads, "query");
  Value* k = c.widened(c.input(1));
  ops::expect_rank(ranked(k), 3, "key");
  k = split_last_axis(c, k, {quotient(c, c.size(k, 2), c.size(q, 3)), c.size(q, 3)});
  ops::Attributes attributes = c.attributes();
  attributes.values["q_num_heads"] = std::max(query_heads, heads);
  const auto op = std::make_shared<ops::LinearAttention>(attributes);
  const Values results =
      c.add(op,
            {folded(q, op->query_heads, "query"), folded(k, heads, "key"), c.widened(c.input(2)),
             c.widened(c.optional(3)), op->rule.decays ? c.widened(c.optional(4)) : nullptr,
             op->rule.corrects ? c.widened(c.optional(5)) : nullptr},
            2);
  return {c.cast(results[0], c.input(0)->type),
          c.cast(results[1], c.input(c.optional(3) != nullptr ? 3 : 0)->type)};
}

// (a, dt_bias, decay_scale, b?) to (decay, beta).
Values lower_linear_attention_gate(Composer& c) {
  Value* a = c.input(0);
  ops::expect_min_rank(ranked(a), 1, "a");
  ops::expect_shape(ranked(c.input(1)), {dim_of(a, -1)}, "dt_bias");
  ops::expect_shape(ranked(c.input(2)), {dim_of(a, -1)}, "decay_scale");
  Values outputs{c.cast(
      softplus_decay(c, c.widened(a), c.widened(c.input(1)), c.widened(c.input(2))), a->type)};
  if (Value* b = c.optional(3)) {
    if (a->shape) ops::expect_shape(ranked(b), a->dims(), "b");
    outputs.push_back(c("Sigmoid", {b}));
  }
  return outputs;
}

Values lower_gated_delta_net(Composer& c) { return GatedDeltaNet(c).lower(); }

}  // namespace ferrule::onnx
