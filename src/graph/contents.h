#pragma once

#include "graph/op.h"

namespace ferrule {

/// The largest integer tensor whose elements the compiler follows.
inline constexpr int64_t kMaxContents = 64;

/// Gives `outputs` their `contents`, if `op` only moves elements of small integer tensors.
void follow_contents(const Op& op, InputFacts inputs, OutputFacts outputs);

}  // namespace ferrule
