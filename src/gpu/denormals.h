#pragma once

#include "graph/graph.h"

namespace ferrule::gpu {

/// Whether taking denormals as zero would turn this node's result into a NaN or an infinity, or
/// that of a node just after it. That holds from a denormal guard, as in `x / (y + 1e-38)`, to the
/// operator that it guards, and for the logarithm of a probability.
bool needs_denormals(const Node& node);

}  // namespace ferrule::gpu
