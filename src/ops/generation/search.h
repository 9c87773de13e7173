#pragma once

#include <memory>

#include "graph/control.h"
#include "ops/generation/settings.h"

namespace ferrule::ops::generation {

/// Chooses the tokens of one run.
class Search {
 public:
  Search() = default;
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  virtual ~Search() = default;

  /// A choice for each row. `scores` is float32 [rows, vocabulary], holds no NaN, and may be
  /// overwritten.
  virtual std::vector<Choice> choose(Tensor& scores, std::span<const Sequence> sequences) = 0;

  /// Whether every prompt has ended.
  virtual bool is_done() const = 0;

  /// The node's outputs, with scores in float32.
  virtual std::vector<Tensor> finish(std::span<const Sequence> sequences) = 0;
};

/// It takes log-probabilities. Only if `keeps_scores` is there a third output, with every step's.
std::unique_ptr<Search> make_beam_search(const Settings& settings, const Request& request,
                                         bool keeps_scores, Bodies& bodies);

/// One token for each prompt: the best, or a random one. It takes logits.
std::unique_ptr<Search> make_token_search(const Settings& settings, const Request& request,
                                          Bodies& bodies);

}  // namespace ferrule::ops::generation
