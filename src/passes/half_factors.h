#pragma once

#include "graph/graph.h"

namespace ferrule::passes {

/// Where rounding factors to float16 after `optimize` only does what the model does itself. Weights
/// that a pass has scaled are the exception: they may have left its range.
struct HalfFactors {
  bool layers = false;    ///< In every convolution and product that has constant weights by then.
  bool products = false;  ///< In all others, and in attention.
};

/// For a graph as it was imported, with its bodies.
HalfFactors find_half_factors(const Graph& graph);

}  // namespace ferrule::passes
