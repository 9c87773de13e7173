// Engram memory: hashes of the latest few tokens pick rows of a table, and a gate lets those in.
#include "onnx/ragged.h"
#include "onnx/transformer_lowering.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// Each order is a few nodes.
constexpr int64_t kLongestNgram = 64;

/// Hashes the n-grams that end at each token of a batch.
class NgramHasher {
 public:
  /// Inputs 1 and 2 are the multipliers and the heads' sizes. The inputs from `first` on are
  /// (past?, offsets?, eos?). The ids and their segments, which may be null, are [B, L].
  NgramHasher(Composer& c, std::size_t first, Value* ids, Value* segments, Value* past_segments)
      : c_(c),
        order_(ops::bounded(c.attributes(), "max_ngram_size", 2)),
        heads_(ops::bounded(c.attributes(), "n_head_per_ngram", 1)),
        ids_(ids),
        offsets_(c.optional(first + 1)),
        eos_(c.optional(first + 2)) {
    check(segments);
    filler_ = eos_ != nullptr
                  ? c.reshape(eos_, {})
                  : c.cast(c.integers({c.attributes().require<int64_t>("pad_id")}), ids->type);
    seen_ = after(c.optional(first), filler_, ids, "past_ids");
    if (segments == nullptr) return;
    // By default, the past belongs to the first segment.
    Value* leading = c.slice(c("Pad", {segments, c.integers({0, 0, 0, 1})}), 1, c.integers({0}),
                             c.integers({1}));
    seen_segments_ = after(past_segments, leading, segments, "past_segment_ids");
  }

  /// [B, L, (order - 1) * heads].
  Value* hashes() const {
    const bool ends_at_eos = eos_ != nullptr && ops::flag(c_.attributes(), "reset_on_eos");
    Value* is_cut_off = nullptr;
    const auto cut_off_where = [&](Value* condition) {
      is_cut_off = is_cut_off != nullptr ? c_("Or", {is_cut_off, condition}) : condition;
    };
    const auto multiplied = [&](Value* ids, int64_t shift) {
      return c_("Mul", {ids, c_("Gather", {c_.input(1), c_.integers({shift})})});
    };
    Value* mix = multiplied(ids_, 0);
    Values mixes;
    for (int64_t shift = 1; shift < order_; ++shift) {
      Value* ids = shifted(seen_, shift);
      if (ends_at_eos) cut_off_where(c_("Equal", {ids, filler_}));
      if (seen_segments_ != nullptr) {
        cut_off_where(c_("Not", {c_("Equal", {shifted(seen_segments_, shift),
                                              shifted(seen_segments_, shift - 1)})}));
      }
      if (is_cut_off != nullptr) ids = c_("Where", {is_cut_off, filler_, ids});
      mix = c_("BitwiseXor", {mix, multiplied(ids, shift)});
      mixes.push_back(c_.unsqueeze(mix, {2, 3}));
    }
    Value* sizes = c_.reshape(c_.input(2), {c_.integers({order_ - 1, heads_})});
    Value* all = c_("Mod", {c_.join(mixes, 2), sizes});
    return c_.plus(c_.reshape(all, {c_("Shape", {ids_}), c_.size(c_.input(2), 0)}), offsets_);
  }

  /// The past and then the batch, as [B, order - 1 + L]. The segments may be null.
  Value* seen() const { return seen_; }
  Value* seen_segments() const { return seen_segments_; }

  /// The part of either that is the past.
  Value* past_of(Value* seen) const {
    return c_.slice(seen, 1, c_.integers({0}), c_.integers({order_ - 1}));
  }

 private:
  void check(const Value* segments) const {
    if (order_ > kLongestNgram)
      unsupported("attribute \"max_ngram_size\": expected at most {}, got {}", kLongestNgram,
                  order_);
    ops::expect_type(ids_->type, ops::Types::Index, "input_ids");
    ops::expect_rank(ranked(ids_), 2, "input_ids");
    ops::expect_rank(ranked(c_.input(1)), 1, "multipliers");
    if (const Dim count = dim_of(c_.input(1), 0); count.is_constant() && count.value() < order_)
      invalid("multipliers: expected at least {}, got {}", order_, count.value());
    ops::expect_shape(ranked(c_.input(2)), {(order_ - 1) * heads_}, "vocab_sizes");
    ops::expect_shape(ranked(offsets_), {(order_ - 1) * heads_}, "head_offsets");
    ops::expect_scalar(ranked(eos_), "eos_token_id");
    ops::expect_shape(ranked(segments), {dim_of(ids_, 0), dim_of(ids_, 1)}, "segment_ids");
    for (const int64_t size : c_.input(2)->integers().value_or(Shape{})) {
      if (size <= 0) invalid("vocab_sizes: expected at least 1, got {}", size);
    }
  }

  /// x after its past, or after so many of `fallback`.
  Value* after(Value* past, Value* fallback, Value* x, std::string_view what) const {
    ops::expect_shape(ranked(past), {dim_of(x, 0), order_ - 1}, what);
    Value* shape = c_.join({c_.size(x, 0), c_.integers({order_ - 1})});
    past = past != nullptr ? c_.reshape(past, {shape}) : c_("Expand", {fallback, shape});
    return c_.join({past, x}, 1);
  }

  /// What lies so many places before each token.
  Value* shifted(Value* seen, int64_t shift) const {
    Value* start = c_.integers({order_ - 1 - shift});
    return c_.slice(seen, 1, start, c_("Add", {start, c_.size(ids_, 1)}));
  }

  Composer& c_;
  const int64_t order_;
  const int64_t heads_;
  Value* ids_;
  Value* offsets_;
  Value* eos_;
  Value* filler_ = nullptr;  // For the tokens before a text's start.
  Value* seen_ = nullptr;
  Value* seen_segments_ = nullptr;
};

}  // namespace

// (ids [B, L], multipliers, sizes, past?, offsets?, eos?, segments?) to (hashes, present).
Values lower_ngram_hashes(Composer& c) {
  const NgramHasher hasher(c, 3, c.input(0), c.optional(6), nullptr);
  return {hasher.hashes(),
          c.slice(hasher.seen(), 1, c.size(c.input(0), 1), c.integers({INT64_MAX}))};
}

// (ids [tokens], multipliers, sizes, starts, past?, offsets?, eos?, segments?, past_segments?) to
// (hashes, present, present_segments).
Values lower_ragged_ngram_hashes(Composer& c) {
  refuse_flags(c, {"state_update_capacity"});
  ops::expect_rank(ranked(c.input(0)), 1, "input_ids");
  ops::expect_shape(ranked(c.optional(7)), {dim_of(c.input(0), 0)}, "segment_ids");
  if (c.optional(8) != nullptr && c.optional(7) == nullptr)
    invalid("past_segment_ids needs segment_ids");
  const Ragged ragged(c, c.input(3), c.size(c.input(0), 0));
  Value* segments = c.optional(7) != nullptr ? ragged.padded(c.input(7)) : nullptr;
  const NgramHasher hasher(c, 4, ragged.padded(c.input(0)), segments, c.optional(8));
  Values outputs{ragged.packed(hasher.hashes())};
  for (Value* seen : {hasher.seen(), hasher.seen_segments()}) {
    if (seen != nullptr) outputs.push_back(ragged.latest(seen, hasher.past_of(seen), 2));
  }
  return outputs;
}

// (key, query, value, key_scale, query_scale, value_scale?) to (y, y normalised). The key and the
// query are [B, L, streams, H], and the value [B, L, H].
Values lower_engram_gate(Composer& c) {
  Value* key = c.widened(c.input(0));
  const Dims shape{dim_of(key, 0), dim_of(key, 1), dim_of(key, 2), dim_of(key, 3)};
  ops::expect_rank(ranked(key), 4, "key");
  ops::expect_shape(ranked(c.input(1)), shape, "query");
  ops::expect_shape(ranked(c.input(2)), {shape[0], shape[1], shape[3]}, "value");
  const auto normalized = [&](Value* x, std::size_t scale) {
    ops::expect_shape(ranked(c.input(scale)), {shape[2], shape[3]}, "a norm's scale");
    Value* unit = c.add("RMSNormalization", {x, c("Expand", {c.number(1, x->type), c.size(x, -1)})},
                        c.attributes())[0];
    return c("Mul", {unit, c.widened(c.input(scale))});
  };
  Value* terms = c("Mul", {normalized(key, 3), normalized(c.widened(c.input(1)), 4)});
  Value* dot = c("Div", {c("ReduceSum", {terms, c.integers({3})}),
                         c("Sqrt", {c.cast(c.size(key, 3), key->type)})});
  Value* root = c("Sqrt", {c("Max", {c("Abs", {dot}), c.number(1e-6, key->type)})});
  Value* y = c("Mul", {c("Sigmoid", {c("Mul", {c("Sign", {dot}), root})}),
                       c.unsqueeze(c.widened(c.input(2)), {2})});
  Values outputs{c.cast(y, c.input(0)->type)};
  if (c.optional(5) != nullptr) outputs.push_back(c.cast(normalized(y, 5), c.input(0)->type));
  return outputs;
}

}  // namespace ferrule::onnx
