#pragma once

#include "graph/graph.h"

namespace ferrule::passes {

/// Runs every rewrite, in order. The graph computes the same outputs afterwards, up to rounding.
void optimize(Graph& graph);

}  // namespace ferrule::passes
