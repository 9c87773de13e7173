// A decoder's attention: the rotary embedding, the update of the cache, and Attention itself.
#include <array>
#include <cmath>
#include <tuple>

#include "onnx/heads.h"
#include "onnx/lowering.h"
#include "onnx/transformer_lowering.h"
#include "ops/products/attention.h"
#include "ops/products/block_sparse.h"
#include "ops/products/cache.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

class GroupQueryAttention {
 public:
  enum Input : std::uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKeys,
    kPastValues,
    kLastPositions,
    kTotal,
    kCosines,
    kSines,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kNewLengths,
    kBlockRows,
    kBlockColumns,
  };

  GroupQueryAttention(Composer& c, Values inputs)
      : c_(c),
        inputs_(std::move(inputs)),
        heads_(ops::bounded(c.attributes(), "num_heads", 1)),
        shared_heads_(ops::bounded(c.attributes(), "kv_num_heads", 1)),
        window_(ops::bounded(c.attributes(), "local_window_size", -1, -1)),
        slides_(ops::flag(c.attributes(), "sliding_window_cache")),
        rotates_(ops::flag(c.attributes(), "do_rotary")) {
    check();
  }

  Values lower() {
    auto [q, k, v] = heads_of_inputs();
    Value* capacity = slides_ ? c_.size(input(kPastKeys), 2)
                              : c_.add(std::make_shared<ops::CacheCapacity>(),
                                       {input(kTotal), optional(kPastKeys)}, 1)[0];
    Value* sizes =
        c_.join({c_.sizes(q, 0, 2), c_.size(k, 1), slides_ ? capacity : c_.integers({0})});
    const Values layout = c_.add(
        std::make_shared<ops::CacheLayout>(slides_ ? window_ : 0, table_rows()),
        {sizes, input(kLastPositions), input(kTotal), optional(kNewLengths), optional(kPositions)},
        3);
    Value* bias = optional(kBias);
    if (optional(kBlockRows) != nullptr) {
      const int64_t block = ops::bounded(c_.attributes(), "sparse_block_size", 1);
      bias = c_.add(ops::make_block_sparse_mask(heads_, block),
                    {input(kBlockRows), input(kBlockColumns), layout[2], input(kTotal)}, 1)[0];
    }
    q = normalized(c_.widened(q), kQueryNorm, "q_norm_epsilon");
    k = normalized(c_.widened(k), kKeyNorm, "k_norm_epsilon");
    if (rotates_) rotate(q, k, layout[2]);

    // Gives the present, and all that the queries may see as [B, heads, 1, length, D].
    const auto remember = [&](Input past, Value* update) {
      update = c_.transpose(c_.cast(update, input(kQuery)->type), {0, 2, 1, 3});
      const Values cache = c_.add(ops::make_append_to_cache(),
                                  {optional(past), update, layout[0], capacity}, slides_ ? 2 : 1);
      return std::pair(cache[0],
                       c_.unsqueeze(slides_ ? c_.join({cache[1], cache[0]}, 2) : cache[0], {2}));
    };
    const auto [present_keys, keys] = remember(kPastKeys, k);
    const auto [present_values, values] = remember(kPastValues, v);
    return {attend(q, keys, values, bias, layout[1]), present_keys, present_values};
  }

 private:
  Value* optional(Input index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }

  Value* input(Input index) const {
    if (optional(index) == nullptr) invalid("input {} is missing", int{index});
    return optional(index);
  }

  void check() const {
    if (heads_ % shared_heads_ != 0)
      invalid("{} heads of queries cannot share {} heads of keys", heads_, shared_heads_);
    const auto has = [&](Input index) { return optional(index) != nullptr; };
    if (has(kKey) != has(kValue)) invalid("expected both key and value, or neither");
    if (has(kPastKeys) != has(kPastValues))
      invalid("expected both past_key and past_value, or neither");
    if (window_ == 0) invalid("attribute \"local_window_size\": expected -1 or at least 1, got 0");
    if (slides_ && (window_ < 0 || !has(kPastKeys)))
      invalid("attribute \"sliding_window_cache\" needs a local_window_size and a past");
    if (slides_ && has(kBias))
      unsupported("attention_bias beside a sliding cache is not supported");
    if (has(kKeyScale) || has(kValueScale)) unsupported("a quantised cache is not supported");
    refuse_flags(c_, {"qk_output"});
    if (input(kQuery)->type == DataType::Float64) invalid("query: expected float32, got float64");
    if (!rotates_) return;
    ops::expect_rank(ranked(input(kCosines)), 2, "cos_cache");
    ops::expect_shape(ranked(input(kSines)),
                      {dim_of(input(kCosines), 0), dim_of(input(kCosines), 1)}, "sin_cache");
  }

  /// As far as it is known now. The Gather from the tables checks the rest.
  int64_t table_rows() const {
    const Dim rows = rotates_ ? dim_of(input(kCosines), 0) : Dim::unknown();
    return rows.is_constant() ? rows.value() : INT64_MAX;
  }

  Values split(Value* x, const Shape& heads) {
    return c_.add("Split", {x, c_.integers(heads)}, {{{"axis", 2}}}, heads.size());
  }

  /// Each as [B, S, heads, D].
  std::array<Value*, 3> heads_of_inputs() {
    std::array<Value*, 3> all{};
    if (optional(kKey) == nullptr) {
      packed_ = unfold_heads(c_, input(kQuery), heads_ + (2 * shared_heads_), "query");
      std::ranges::copy(split(packed_, {heads_, shared_heads_, shared_heads_}), all.begin());
    } else {
      all = {unfold_heads(c_, input(kQuery), heads_, "query"),
             unfold_heads(c_, input(kKey), shared_heads_, "key"),
             unfold_heads(c_, input(kValue), shared_heads_, "value")};
    }
    const auto [q, k, v] = all;
    size_ = dim_of(q, 3);
    if (size_ == 0) invalid("query: its heads are empty");
    ops::common_type(std::array{q->type, k->type, v->type}, ops::Types::Float);
    ops::expect_shape(ranked(k), {dim_of(q, 0), Dim::unknown(), shared_heads_, size_}, "key");
    ops::expect_shape(ranked(v), {dim_of(q, 0), dim_of(k, 1), shared_heads_, size_}, "value");
    return all;
  }

  Value* normalized(Value* x, Input weights, std::string_view own_epsilon) {
    if (optional(weights) == nullptr) return x;
    const ops::Attributes& given = c_.attributes();
    const float epsilon = given.get(own_epsilon, given.get("qk_norm_epsilon", 1e-6F));
    return c_.add("RMSNormalization", {x, c_.widened(input(weights))}, {{{"epsilon", epsilon}}})[0];
  }

  void rotate(Value*& q, Value*& k, Value* positions) {
    const auto rows_of = [&](Input table) {
      return c_.unsqueeze(c_.widened(c_("Gather", {input(table), positions})), {2});
    };
    Value* turned = c_("Mul", {c_.size(input(kCosines), 1), c_.integers({2})});
    const Rotation rotation{rows_of(kCosines), rows_of(kSines), turned,
                            ops::flag(c_.attributes(), "rotary_interleaved")};
    if (packed_ != nullptr && optional(kQueryNorm) == nullptr && optional(kKeyNorm) == nullptr) {
      // Side by side, they take half as many steps.
      Value* both = c_.slice(packed_, 2, c_.integers({0}), c_.integers({heads_ + shared_heads_}));
      const Values parts = split(rotation.apply(c_, c_.widened(both)), {heads_, shared_heads_});
      std::tie(q, k) = std::pair(parts[0], parts[1]);
      return;
    }
    q = rotation.apply(c_, q);
    Rotation of_keys = rotation;
    if (dim_of(k, 1) != dim_of(q, 1)) {  // A layer that shares another's cache has no new keys.
      for (Value** rows : {&of_keys.cosines, &of_keys.sines})
        *rows = c_.slice(*rows, 1, c_.integers({0}), c_.size(k, 1));
    }
    k = of_keys.apply(c_, k);
  }

  /// [B or 1, heads or 1, S, T], with its heads in groups.
  Value* grouped_bias(Value* bias) {
    if (bias == nullptr) return nullptr;
    ops::expect_rank(ranked(bias), 4, "attention_bias");
    Value* groups = c_("Min", {c_.size(bias, 1), c_.integers({shared_heads_})});
    return c_.reshape(bias, {c_.size(bias, 0), groups, c_("Div", {c_.size(bias, 1), groups}),
                             c_.sizes(bias, 2, 4)});
  }

  Value* attend(Value* q, Value* keys, Value* values, Value* bias, Value* spans) {
    const int64_t group = heads_ / shared_heads_;
    Value* size = c_.size(q, 3);
    float scale = c_.attributes().get("scale", 0.0F);
    if (scale == 0 && size_.is_constant()) {
      scale = static_cast<float>(1 / std::sqrt(static_cast<double>(size_.value())));
    } else if (scale == 0) {
      q = c_("Div", {q, c_("Sqrt", {c_.cast(size, DataType::Float32)})});
      scale = 1;
    }
    const ops::Attention::Settings settings{
        scale,
        ops::Attention::Zeroes::Blind,
        {window_ > 0 ? window_ - 1 : -1, ops::flag(c_.attributes(), "causal", true) ? 0 : -1},
        std::max(c_.attributes().get("softcap", 0.0F), 0.0F)};
    Value* sinks = c_.widened(optional(kSinks));
    if (sinks != nullptr) {
      ops::expect_shape(ranked(sinks), {heads_}, "head_sink");
      sinks = c_.reshape(sinks, {c_.integers({shared_heads_, group, 1, 1})});
    } else if (c_.attributes().get<int64_t>("smooth_softmax", 0) == 1) {
      sinks = c_.constant(Tensor(DataType::Float32, {1, 1}));
    }
    q = c_("Reshape", {q, c_.join({c_.integers({0, 0, shared_heads_, group}), size})});
    Value* y = c_.add(std::make_shared<ops::Attention>(settings),
                      {c_.transpose(q, {0, 2, 3, 1, 4}), c_.transpose(keys, {0, 1, 2, 4, 3}),
                       values, grouped_bias(c_.widened(bias)), spans, sinks},
                      1)[0];
    Value* width = c_("Mul", {size, c_.integers({heads_})});
    y = c_("Reshape", {c_.transpose(y, {0, 3, 1, 2, 4}), c_.join({c_.integers({0, 0}), width})});
    return c_.cast(y, input(kQuery)->type);
  }

  Composer& c_;
  const Values inputs_;
  const int64_t heads_;
  const int64_t shared_heads_;
  const int64_t window_;  // It counts a query's own position.
  const bool slides_;
  const bool rotates_;
  Dim size_;                 // Of a head.
  Value* packed_ = nullptr;  // All heads, if they come as one input.
};

}  // namespace

Values lower_group_query_attention(Composer& c) {
  return GroupQueryAttention(c, all_inputs(c)).lower();
}

// (q, k?, v?, past_key, past_value, block_rows, block_columns, total, lengths, cosines?, sines?).
Values lower_sparse_attention(Composer& c) {
  Value* lengths = c.input(8);
  ops::expect_type(lengths->type, ops::Types::Index, "key_total_sequence_lengths");
  Values inputs{c.input(0), c.optional(1), c.optional(2),
                c.input(3), c.input(4),    c("Sub", {lengths, c.number(1, lengths->type)}),
                c.input(7)};
  if (ops::flag(c.attributes(), "do_rotary"))
    inputs.insert(inputs.end(), {c.input(9), c.input(10)});
  inputs.resize(GroupQueryAttention::kBlockRows);
  inputs.insert(inputs.end(), {c.input(5), c.input(6)});
  return GroupQueryAttention(c, std::move(inputs)).lower();
}

}  // namespace ferrule::onnx
