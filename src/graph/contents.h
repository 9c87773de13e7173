#pragma once

#include <cstddef>
#include <vector>

#include "graph/op.h"

namespace ferrule {

/// The largest integer tensor whose elements the compiler follows.
inline constexpr int64_t kMaxContents = 64;

/// `infer_outputs` without the elements of large constants. A shape rule that reads those, as that
/// of NonMaxSuppression does, does the operator's work, which only folding has a budget for.
std::vector<Fact> infer_at_load(const Op& op, InputFacts inputs, std::size_t outputs);

/// Gives `outputs` their `contents`, if `op` only moves elements of small integer tensors.
void follow_contents(const Op& op, InputFacts inputs, OutputFacts outputs);

}  // namespace ferrule
