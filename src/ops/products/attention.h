#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "graph/op.h"

// Attention as one operator, whichever way a model spells it. No model names these.
namespace ferrule::ops {

/// The keys that one sequence of a batch has, and where its queries stand among them.
struct KeySpan {
  /// From three integers in this order. Throws unless it lies within so many keys.
  static KeySpan checked(const int64_t* numbers, int64_t keys);

  int64_t first_query;
  int64_t begin;
  int64_t end;
};

/// How many keys a query sees before and after its own position; -1 is all. Causal is 0 after.
struct Band {
  /// Farther than any two positions are apart.
  static constexpr int64_t kFar = int64_t{1} << 60;

  bool is_limited() const { return before >= 0 || after >= 0; }

  /// The first key that a query at `position` may see, and the one past the last.
  int64_t begin(int64_t position) const { return before >= 0 ? position - before : -kFar; }
  int64_t end(int64_t position) const { return after >= 0 ? position + after + 1 : kFar; }

  /// The first key that some queries in a row see, and the one past the last.
  std::pair<int64_t, int64_t> keys_seen(const KeySpan& span, int64_t query,
                                        int64_t queries = 1) const {
    const int64_t position = span.first_query + query;
    const int64_t last = std::clamp(end(position + queries - 1), span.begin, span.end);
    return {std::clamp(begin(position), span.begin, last), last};
  }

  int64_t before = -1;
  int64_t after = -1;
};

/// (q [..., L, D], keys [..., D, S], values [..., S, E], mask?, spans [..., 1, 3]?, sinks?):
/// `softmax(cap * tanh(scale * q keys / cap) + mask) values`, over the keys that each query sees.
///
/// The leading axes of all inputs broadcast, which is how heads of queries share keys. The mask
/// broadcasts to [..., L, S]; beside spans, it may end where they do. A span is a KeySpan in int64,
/// and keys outside it are never read. A sink [..., 1, 1] is the score of one more key, whose value
/// is zero. Keys and values may be 16-bit floats, and all else is float32.
class Attention final : public Op {
 public:
  enum Input : std::uint8_t { kQueries, kKeys, kValues, kMask, kSpans, kSinks, kInputCount };

  /// Which queries get probabilities of zero, where a softmax would give NaN.
  enum class Zeroes : std::uint8_t {
    None,
    Blind,  ///< Those from which a mask of minus infinity hides all keys. Their results are zero.
    All,
  };

  struct Settings {
    float scale = 1;
    Zeroes zeroes = Zeroes::None;
    Band band = {};
    float cap = 0;  ///< 0 for none.
  };

  explicit Attention(const Settings& settings) : settings(settings) {}

  std::string_view name() const override { return "Attention"; }
  Arity arity() const override { return {3, kInputCount}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Settings settings;
};

/// (sizes, mask?, spans [B, ..., 3]?) to (bias, blind): what a mask, spans and a band add to
/// scores, in `type`, and which queries see no key. The sizes are [B, heads, group, L, S], where
/// `group` heads of queries share each head of keys, and the outputs broadcast to that. The mask
/// may be of bools, and broadcasts to [B, heads * group, L, S]. One that is too short hides the
/// other keys, but one of a single column is repeated unless `pads_one_column`.
OpPtr make_attention_bias(DataType type, Band band, bool pads_one_column = false);

}  // namespace ferrule::ops
