#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/spans.h"
#include "ops/generation/search.h"
#include "ops/random/generator.h"

namespace ferrule::ops::generation {
namespace {

/// Keeps the fewest tokens whose probabilities reach `top_p`. The rest get the filter value.
void keep_likeliest(std::span<double> logits, const Settings& settings) {
  if (settings.top_p >= 1) return;
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_less_likely = [&](std::size_t a, std::size_t b) {
    return logits[a] < logits[b] || (logits[a] == logits[b] && a > b);
  };
  std::ranges::make_heap(order, is_less_likely);
  const double largest = logits[order[0]];
  double wanted = 0;
  for (const double logit : logits) wanted += settings.top_p * std::exp(logit - largest);
  for (int64_t kept = 0; !order.empty() && (kept < settings.least_kept || wanted > 0); ++kept) {
    wanted -= std::exp(logits[order[0]] - largest);
    std::ranges::pop_heap(order, is_less_likely);
    order.pop_back();
  }
  for (const std::size_t token : order) logits[token] = settings.filter_value;
}

class TokenSearch final : public Search {
 public:
  TokenSearch(const Settings& settings, const Request& request, Bodies& bodies)
      : settings_(settings),
        request_(request),
        bodies_(bodies),
        random_(request.seed),
        is_done_(request.batch) {}

  std::vector<Choice> choose(Tensor& scores, std::span<const Sequence> /*sequences*/) override {
    const int64_t vocabulary = scores.shape()[1];
    std::vector<Choice> choices(request_.batch);
    bodies_.workers().share(request_.batch, 8 * vocabulary, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const std::span<float> own = scores.data<float>().subspan(row * vocabulary, vocabulary);
        choices[row] = {row, is_done_[row] ? settings_.tokens.end : pick(own, random_.after(row))};
      }
    });
    random_ = random_.after(request_.batch);
    for (Choice& choice : choices) {
      if (choice.token != settings_.tokens.end) continue;
      is_done_[choice.parent] = true;
      choice.token = settings_.tokens.padding;
    }
    return choices;
  }

  bool is_done() const override { return std::ranges::count(is_done_, false) == 0; }

  std::vector<Tensor> finish(std::span<const Sequence> sequences) override {
    Tensor tokens(DataType::Int32, {request_.batch, request_.max_length});
    std::ranges::fill(tokens.data<std::int32_t>(), settings_.tokens.padding);
    for (int64_t row = 0; row < request_.batch; ++row)
      copy_range(sequences[row], &tokens.data<std::int32_t>()[row * request_.max_length]);
    return {tokens};
  }

 private:
  std::int32_t pick(std::span<const float> scores, Generator random) const {
    int64_t token = std::ranges::max_element(scores) - scores.begin();
    if (settings_.method == Method::Sampling) {
      std::vector<double> logits(scores.begin(), scores.end());
      keep_likeliest(logits, settings_);
      random.fill_categorical(logits, {&token, 1});
    }
    return static_cast<std::int32_t>(token);
  }

  const Settings& settings_;
  const Request& request_;
  Bodies& bodies_;
  Generator random_;
  std::vector<bool> is_done_;
};

}  // namespace

std::unique_ptr<Search> make_token_search(const Settings& settings, const Request& request,
                                          Bodies& bodies) {
  return std::make_unique<TokenSearch>(settings, request, bodies);
}

}  // namespace ferrule::ops::generation
