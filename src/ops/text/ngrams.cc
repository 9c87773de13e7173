#include "ops/text/ngrams.h"

#include <algorithm>
#include <map>

#include "ops/ml/lookup.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class TfIdfVectorizer final : public Op {
 public:
  explicit TfIdfVectorizer(const Attributes& attributes)
      : TfIdfVectorizer(attributes, require_list(attributes, {"pool_strings", "pool_int64s"})) {}

  std::string_view name() const override { return "TfIdfVectorizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    tokens_.expect_comparable(inputs[0]);
    if (inputs[0] != DataType::String) expect_type(inputs[0], Types::Index, "input");
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (inputs[0]->rank() != 1) expect_rank(inputs[0], 2, "input");
    outputs[0].shape.emplace(inputs[0]->dims()).back() = width_;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const std::span<float> y = outputs[0].data<float>();
    std::ranges::fill(y, 0.0F);
    const Shape tokens = tokens_.find(inputs[0]);
    const int64_t length = inputs[0].shape().back();
    for (int64_t row = 0; row < std::ssize(y) / width_; ++row) {
      for (const auto& [gram, count] :
           count_grams(std::span(tokens).subspan(row * length, length))) {
        const float weight = mode_ == Mode::Counts || weights_.empty() ? 1 : weights_[gram];
        y[(row * width_) + columns_[gram]] +=
            mode_ == Mode::Weights ? weight : weight * static_cast<float>(count);
      }
    }
  }

 private:
  enum class Mode : std::uint8_t { Counts, Weights, WeightedCounts };

  /// The n-grams of the pool form a tree, with a node for each prefix. The empty one is node 0.
  struct Prefix {
    int64_t node;
    std::optional<int64_t> gram = {};
  };

  TfIdfVectorizer(const Attributes& attributes, const Tensor& pool)
      : mode_(choice<Mode>(
            attributes, "mode",
            {{"TF", Mode::Counts}, {"IDF", Mode::Weights}, {"TFIDF", Mode::WeightedCounts}})),
        shortest_(bounded(attributes, "min_gram_length", 1)),
        longest_(bounded(attributes, "max_gram_length", shortest_)),
        max_skip_(bounded(attributes, "max_skip_count", 0)),
        columns_(bounded_list(attributes, "ngram_indexes", 0)),
        weights_(attributes.get<std::vector<float>>("weights", {})),
        tokens_(pool) {
    const int64_t grams =
        add_grams(tokens_.find(pool), bounded_list(attributes, "ngram_counts", 0));
    if (grams == 0 || std::ssize(columns_) != grams ||
        (!weights_.empty() && std::ssize(weights_) != grams)) {
      invalid("expected an index and a weight for each of {} n-grams, got {} and {}", grams,
              columns_.size(), weights_.size());
    }
    width_ = std::ranges::max(columns_) + 1;
  }

  /// `starts` says where the n-grams of each length start in the pool. Returns their number.
  int64_t add_grams(const Shape& pool, Shape starts) {
    starts.push_back(std::ssize(pool));
    if (!std::ranges::is_sorted(starts)) {
      invalid("attribute \"ngram_counts\": expected rising positions in a pool of {}", pool.size());
    }
    int64_t grams = 0;
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      if ((starts[n] - starts[n - 1]) % n != 0) {
        invalid("the pool's {}-grams have {} elements", n, starts[n] - starts[n - 1]);
      }
      for (int64_t start = starts[n - 1]; start < starts[n]; start += n) {
        Prefix root{0};
        Prefix* prefix = &root;
        for (const int64_t token : std::span(pool).subspan(start, n)) {
          prefix = &prefixes_.try_emplace({prefix->node, token}, Prefix{std::ssize(prefixes_) + 1})
                        .first->second;
        }
        if (prefix->gram) invalid("n-grams {} and {} of the pool are equal", *prefix->gram, grams);
        prefix->gram = grams++;
      }
    }
    return grams;
  }

  std::map<int64_t, int64_t> count_grams(std::span<const int64_t> row) const {
    std::map<int64_t, int64_t> counts;
    const int64_t length = std::ssize(row);
    const int64_t max_step = longest_ > 1 ? std::min(max_skip_ + 1, length) : 1;
    for (int64_t step = 1; step <= max_step; ++step) {
      // A single token counts once, whatever is skipped.
      const int64_t shortest = std::max<int64_t>(shortest_, step > 1 ? 2 : 1);
      for (int64_t start = 0; start < length; ++start) {
        int64_t node = 0;
        for (int64_t n = 1, at = start; n <= longest_ && at < length; ++n, at += step) {
          const auto found = prefixes_.find({node, row[at]});
          if (found == prefixes_.end()) break;
          node = found->second.node;
          if (n >= shortest && found->second.gram) ++counts[*found->second.gram];
        }
      }
    }
    return counts;
  }

  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t max_skip_;
  Shape columns_;
  std::vector<float> weights_;
  Lookup tokens_;
  std::map<std::pair<int64_t, int64_t>, Prefix>
      prefixes_;  // By the node before and the last token.
  int64_t width_ = 0;
};

}  // namespace

OpPtr make_tf_idf_vectorizer(const Attributes& attributes) {
  return std::make_shared<TfIdfVectorizer>(attributes);
}

}  // namespace ferrule::ops
