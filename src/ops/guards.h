#pragma once

#include <span>

#include "graph/graph.h"

// Constants whose meaning the fast kernels could lose.
//
// A guard is a denormal that a model adds, or clips at, ahead of a division or a logarithm, as in
// `x / (y + 1e-38)`. It must stay out of any kernel that takes denormals as zero.
namespace ferrule::ops {

bool is_denormal(float x);

/// Whether it is a constant of denormals, or may hold one from the few nodes before it.
bool holds_guard(const Value* value);

/// Whether taking denormals as zero would turn this node's result into a NaN or an infinity, or
/// that of a node just after it. That holds from a guard to the operator that it guards, and for
/// the logarithm of a probability.
bool needs_denormals(const Node& node);

/// Whether weights are all whole numbers, or halves, quarters and so on, as those that count pixels
/// or take differences are. Their results are expected to be exact.
bool are_round(std::span<const float> weights);

}  // namespace ferrule::ops
