#include "ops/text/ngrams.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t length = inputs[0].shape().back();
    const int64_t rows = std::ssize(outputs[0]) / width_;
    workers.share(rows, (32 * length) + (width_ / 2), [&](int64_t begin, int64_t end) {
      Shape tokens(length);
      Shape counts(columns_.size());
      Shape grams;
      for (int64_t row = begin; row < end; ++row) {
        float* const y = &outputs[0].data<float>()[row * width_];
        std::memset(y, 0, width_ * sizeof(float));
        tokens_.find(inputs[0], row * length, tokens);
        count_grams(tokens, counts, grams);
        for (const int64_t gram : grams) {
          const auto count = static_cast<float>(std::exchange(counts[gram], 0));
          const float weight = mode_ == Mode::Counts || weights_.empty() ? 1 : weights_[gram];
          y[columns_[gram]] += mode_ == Mode::Weights ? weight : weight * count;
        }
      }
    });
  }

 private:
  enum class Mode : std::uint8_t { Counts, Weights, WeightedCounts };

  static constexpr int64_t kNoGram = -1;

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
    std::map<int64_t, int64_t> nodes;
    Shape edges;
    grams_.assign(tokens_.size() + 1, kNoGram);
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      if ((starts[n] - starts[n - 1]) % n != 0) {
        invalid("the pool's {}-grams have {} elements", n, starts[n] - starts[n - 1]);
      }
      for (int64_t start = starts[n - 1]; start < starts[n]; start += n) {
        int64_t node = pool[start];
        for (const int64_t token : std::span(pool).subspan(start + 1, n - 1)) {
          const auto [place, is_new] = nodes.try_emplace(edge(node, token), std::ssize(grams_));
          node = place->second;
          if (!is_new) continue;
          edges.push_back(place->first);
          grams_.push_back(kNoGram);
        }
        if (grams_[node] != kNoGram)
          invalid("n-grams {} and {} of the pool are equal", grams_[node], grams);
        grams_[node] = grams++;
      }
    }
    edges_ = Lookup(Tensor::from({std::ssize(edges)}, edges));
    return grams;
  }

  int64_t edge(int64_t node, int64_t token) const { return (node * (tokens_.size() + 1)) + token; }

  /// Adds to the count of each n-gram, and lists those whose count was zero.
  void count_grams(const Shape& row, Shape& counts, Shape& grams) const {
    grams.clear();
    const auto count = [&](int64_t node) {
      if (grams_[node] != kNoGram && counts[grams_[node]]++ == 0) grams.push_back(grams_[node]);
    };
    // A single token counts once, whatever is skipped.
    if (shortest_ == 1) std::ranges::for_each(row, count);
    const int64_t length = std::ssize(row);
    for (int64_t step = 1; longest_ > 1 && step <= std::min(max_skip_ + 1, length); ++step) {
      for (int64_t start = 0; start + step < length; ++start) {
        int64_t node = row[start];
        for (int64_t n = 2, at = start + step; n <= longest_ && at < length; ++n, at += step) {
          const int64_t found = edges_.find(edge(node, row[at]));
          if (found == edges_.size()) break;
          node = tokens_.size() + 1 + found;
          if (n >= shortest_) count(node);
        }
      }
    }
  }

  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t max_skip_;
  Shape columns_;
  std::vector<float> weights_;
  Lookup tokens_;

  // The n-grams of the pool form trees, with a node for each prefix. First come the roots, one for
  // each position that `tokens_` gives, and then the node that each of the edges leads to.
  Lookup edges_{Tensor(DataType::Int64, {0})};
  Shape grams_;  // For each node.
  int64_t width_ = 0;
};

}  // namespace

OpPtr make_tf_idf_vectorizer(const Attributes& attributes) {
  return std::make_shared<TfIdfVectorizer>(attributes);
}

}  // namespace ferrule::ops
