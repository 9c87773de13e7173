#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace ferrule::passes {

/// If the node is an If whose condition is a constant, puts the branch that it takes in its place.
/// Returns the new nodes, in order. They and all after them must be refreshed.
std::vector<Node*> inline_branch(Graph& graph, Node& node);

/// Tells a node's bodies what has become known around them, and calls `optimize` on each.
void optimize_bodies(Graph& graph, Node& node, const std::function<void(Graph&)>& optimize);

}  // namespace ferrule::passes
