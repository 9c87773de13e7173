#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/shape.h"
#include "base/spans.h"
#include "ops/generation/search.h"

namespace ferrule::ops::generation {
namespace {

/// Keeps the `limit` best of what it is offered, best first. Of equals, the earlier comes first.
template <class Item>
struct Best {
  bool is_full() const { return std::ssize(items) == limit; }
  bool takes(float score) const { return !is_full() || score > items.back().score; }

  /// For a score that it takes.
  void add(Item item) {
    if (is_full()) items.pop_back();
    const auto place = std::ranges::upper_bound(items, item.score, std::greater(), &Item::score);
    items.insert(place, std::move(item));
  }

  int64_t limit;
  std::vector<Item> items = {};
};

struct Continuation {
  float score;
  Choice choice;
};

struct Hypothesis {
  float score;
  Sequence tokens;
};

class BeamSearch final : public Search {
 public:
  BeamSearch(const Settings& settings, const Request& request, bool keeps_scores, Bodies& bodies)
      : settings_(settings),
        request_(request),
        keeps_scores_(keeps_scores),
        bodies_(bodies),
        totals_(request.rows(), -1e9F),  // So that only one of the beams that are alike goes on.
        ended_(request.batch, {request.beams}),
        is_done_(request.batch) {
    for (int64_t row = 0; row < request.rows(); row += request.beams) totals_[row] = 0;
  }

  std::vector<Choice> choose(Tensor& scores, std::span<const Sequence> sequences) override {
    const int64_t beams = request_.beams;
    if (scores.shape()[1] < 2) invalid("expected a vocabulary of at least 2 tokens");
    std::vector<Continuation> candidates(2 * request_.rows());
    bodies_.workers().share(request_.batch, beams * scores.shape()[1],
                            [&](int64_t begin, int64_t end) {
                              for (int64_t prompt = begin; prompt < end; ++prompt)
                                copy_range(rank(scores, prompt), &candidates[2 * beams * prompt]);
                            });
    if (keeps_scores_) record(scores, std::ssize(sequences[0]));

    std::vector<Choice> choices;
    for (int64_t prompt = 0; prompt < request_.batch; ++prompt) {
      if (is_done_[prompt]) {
        choices.insert(choices.end(), beams, {0, settings_.tokens.padding});
        std::fill_n(&totals_[prompt * beams], beams, 0);
        continue;
      }
      // A beam has one way to end, so at least half the candidates go on.
      for (int64_t place = 0; std::ssize(choices) < (prompt + 1) * beams; ++place) {
        const auto& [score, choice] = candidates[2 * beams * prompt + place];
        if (choice.token != settings_.tokens.end) {
          totals_[choices.size()] = score;
          choices.push_back(choice);
        } else if (place < beams) {
          end(prompt, sequences[choice.parent], score);
        }
      }
      const float best = candidates[2 * beams * prompt].score;
      is_done_[prompt] =
          ended_[prompt].is_full() &&
          (settings_.stops_early || !ended_[prompt].takes(penalised(best, sequences[0])));
    }
    return choices;
  }

  bool is_done() const override { return std::ranges::count(is_done_, false) == 0; }

  std::vector<Tensor> finish(std::span<const Sequence> sequences) override {
    for (int64_t row = 0; row < request_.rows(); ++row) {
      if (!is_done_[row / request_.beams]) end(row / request_.beams, sequences[row], totals_[row]);
    }
    const int64_t returned = request_.returned;
    Tensor tokens(DataType::Int32, {request_.batch, returned, request_.max_length});
    Tensor scores(DataType::Float32, {request_.batch, returned});
    std::ranges::fill(tokens.data<std::int32_t>(), settings_.tokens.padding);
    for (int64_t i = 0; i < request_.batch * returned; ++i) {
      const Hypothesis& hypothesis = ended_[i / returned].items[i % returned];
      copy_range(hypothesis.tokens, &tokens.data<std::int32_t>()[i * request_.max_length]);
      scores.data<float>()[i] = hypothesis.score;
    }
    return {tokens, scores, history_};
  }

 private:
  /// Adds its beams' totals to a prompt's scores, and returns the best, two for each beam.
  std::vector<Continuation> rank(Tensor& scores, int64_t prompt) const {
    const int64_t vocabulary = scores.shape()[1];
    Best<Continuation> best{2 * request_.beams};
    for (int64_t row = prompt * request_.beams; row < (prompt + 1) * request_.beams; ++row) {
      const std::span<float> own = scores.data<float>().subspan(row * vocabulary, vocabulary);
      for (std::int32_t token = 0; token < vocabulary; ++token) {
        own[token] += totals_[row];
        if (best.takes(own[token])) best.add({own[token], {row, token}});
      }
    }
    return best.items;
  }

  void record(const Tensor& scores, int64_t length) {
    if (!history_) {
      const Shape shape{request_.max_length - length, request_.batch, request_.beams,
                        scores.shape()[1]};
      bodies_.reserve(element_count(shape) * sizeof(float));
      history_ = Tensor(DataType::Float32, shape);
    }
    copy_range(scores.bytes(), &history_.bytes()[steps_++ * scores.bytes().size()]);
  }

  float penalised(float total, const Sequence& sequence) const {
    return total / std::pow(static_cast<float>(sequence.size()), request_.length_penalty);
  }

  void end(int64_t prompt, const Sequence& sequence, float total) {
    const float score = penalised(total, sequence);
    if (ended_[prompt].takes(score)) ended_[prompt].add({score, sequence});
  }

  const Settings& settings_;
  const Request& request_;
  const bool keeps_scores_;
  Bodies& bodies_;
  std::vector<float> totals_;            // For each row, the sum of its tokens' scores.
  std::vector<Best<Hypothesis>> ended_;  // For each prompt, like `is_done_`.
  std::vector<bool> is_done_;
  Tensor history_;
  std::size_t steps_ = 0;
};

}  // namespace

std::unique_ptr<Search> make_beam_search(const Settings& settings, const Request& request,
                                         bool keeps_scores, Bodies& bodies) {
  return std::make_unique<BeamSearch>(settings, request, keeps_scores, bodies);
}

}  // namespace ferrule::ops::generation
