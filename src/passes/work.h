#pragma once

#include "graph/graph.h"

namespace ferrule::passes {

/// About how many steps the plain kernel takes, at most, on a node's constant inputs to make so
/// many elements. A step reads or writes one element, in some nanoseconds. It may be infinite.
double work_of(const Node& node, double made);

}  // namespace ferrule::passes
