#pragma once

#include "base/function.h"
#include "graph/graph.h"

namespace ferrule::passes {

/// The operator of a FusedConv or a Linear, with `activation` at the end of its epilogue. Null for
/// other nodes, if there is no room, or if the activation guards with a denormal.
OpPtr followed_by(const Node& product, const Activation& activation);

}  // namespace ferrule::passes
