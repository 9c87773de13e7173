#pragma once

#include "ops/generation/settings.h"

// From the logits of one row to the scores of its next token.
namespace ferrule::ops::generation {

void log_softmax(std::span<float> scores);

/// Applies the penalties, the masks, the temperature and Whisper's rules. A token that is forbidden
/// gets the lowest float. The request's masks must be as wide as `scores`.
void apply_rules(std::span<float> scores, const Sequence& sequence, int64_t prompt, bool is_first,
                 const Settings& settings, const Request& request);

}  // namespace ferrule::ops::generation
