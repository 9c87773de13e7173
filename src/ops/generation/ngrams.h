#pragma once

#include <algorithm>

#include "graph/op.h"
#include "ops/attributes.h"

// What looks for repeated runs of tokens.
namespace ferrule::ops::generation {

/// Calls `forbid` with each token that would repeat an n-gram of `size` tokens, if it came next.
template <class Token, class Forbid>
void for_each_repeating_token(std::span<const Token> sequence, std::size_t size,
                              const Forbid& forbid) {
  for (std::size_t end = size; size > 0 && end <= sequence.size(); ++end) {
    if (std::ranges::equal(sequence.subspan(end - size, size - 1), sequence.last(size - 1)))
      forbid(sequence[end - 1]);
  }
}

/// (tokens, scores) to the scores, with minus infinity for those tokens.
OpPtr make_ngram_repeat_block(const Attributes& attributes);

/// For a decoder that guesses that it will copy its source. (source, tokens, start of the guess,
/// predictions?) to the tokens with the predictions that hold, and where the next guess starts.
OpPtr make_bifurcation_detector(const Attributes& attributes);

}  // namespace ferrule::ops::generation
