#include "ops/generation/ngrams.h"

#include <limits>

#include "base/spans.h"
#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops::generation {
namespace {

class NGramRepeatBlock final : public Op {
 public:
  explicit NGramRepeatBlock(const Attributes& attributes)
      : size_(bounded(attributes, "ngram_size", 1)) {}

  std::string_view name() const override { return "NGramRepeatBlock"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Index, "input_ids");
    return expect_type(inputs[1], Types::Float, "scores");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[1], 2, "scores");
    expect_shape(inputs[0], {inputs[1]->dims()[0], Dim::unknown()}, "input_ids");
    outputs[0].shape = inputs[1]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    constexpr double kBlocked = -std::numeric_limits<double>::infinity();
    const int64_t vocabulary = inputs[1].shape()[1];
    copy_range(inputs[1].bytes(), outputs[0].bytes().begin());
    std::vector<int64_t> sequence(inputs[0].shape()[1]);
    for (int64_t row = 0; row < inputs[0].shape()[0]; ++row) {
      load<int64_t>(inputs[0], sequence, row * std::ssize(sequence));
      for_each_repeating_token<int64_t>(sequence, size_, [&](int64_t token) {
        if (token < 0 || token >= vocabulary)
          invalid("input_ids: expected tokens below {}, got {}", vocabulary, token);
        store<double>({&kBlocked, 1}, outputs[0], row * vocabulary + token);
      });
    }
  }

 private:
  int64_t size_;
};

class BifurcationDetector final : public EagerOp {
 public:
  explicit BifurcationDetector(const Attributes& attributes)
      : shortest_(bounded(attributes, "min_ngram_size", 1, 1)),
        longest_(bounded(attributes, "max_ngram_size", 1, 3)) {
    if (shortest_ > longest_) invalid("min_ngram_size is more than max_ngram_size");
  }

  std::string_view name() const override { return "BifurcationDetector"; }
  Arity arity() const override { return {3, 4, 2}; }
  bool shares_memory() const override { return false; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    const DataType type = common_type(inputs, Types::Index);
    if (type != DataType::Int64) invalid("expected int64, got {}", describe(type));
    return type;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 1, "src_tokens");
    expect_rank(inputs[1], 1, "cur_tokens");
    expect_scalar(inputs[2], "prev_suffix_match_idx");
    expect_rank(inputs[3], 1, "pred_tokens");
    outputs[0].shape = unknown_dims(1);
    if (outputs.size() > 1) outputs[1].shape = inputs[2]->dims();
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& /*workers*/) const override {
    const std::span<const int64_t> source = inputs[0].data<int64_t>();
    std::vector<int64_t> tokens = widen<int64_t>(inputs[1]);
    if (inputs[3]) {
      const auto start = scalar<int64_t>(inputs[2]);
      if (start < 0 || start > std::ssize(source))
        invalid("prev_suffix_match_idx: expected 0 to {}, got {}", source.size(), start);
      const std::span<const int64_t> guess = source.subspan(start);
      const std::span<const int64_t> predicted = inputs[3].data<int64_t>();
      if (predicted.size() != guess.size() + 1)
        invalid("pred_tokens: expected {} tokens, got {}", guess.size() + 1, predicted.size());
      // The first prediction that differs still follows only right guesses.
      const auto parting = std::ranges::mismatch(guess, predicted).in2;
      tokens.insert(tokens.end(), predicted.begin(), parting + 1);
    }
    std::vector<Tensor> results{Tensor::from({std::ssize(tokens)}, tokens),
                                Tensor::from<int64_t>(inputs[2].shape(), {match(source, tokens)})};
    results.resize(outputs);
    return results;
  }

 private:
  /// Where the source goes on after the longest ending of `tokens` that it holds. It is -1 if there
  /// is none, or if the source holds that ending twice.
  int64_t match(std::span<const int64_t> source, std::span<const int64_t> tokens) const {
    int64_t after = -1;
    for (int64_t size = shortest_; size <= std::min(longest_, std::ssize(tokens)); ++size) {
      const auto found = std::ranges::search(source, tokens.last(size));
      if (found.empty()) break;
      after = found.end() - source.begin();
      if (after == std::ssize(source)) break;
      if (!std::ranges::search(source.subspan(after - size + 1), tokens.last(size)).empty())
        after = -1;
    }
    return after;
  }

  int64_t shortest_;
  int64_t longest_;
};

}  // namespace

OpPtr make_ngram_repeat_block(const Attributes& attributes) {
  return std::make_shared<NGramRepeatBlock>(attributes);
}

OpPtr make_bifurcation_detector(const Attributes& attributes) {
  return std::make_shared<BifurcationDetector>(attributes);
}

}  // namespace ferrule::ops::generation
