#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/windows/window.h"

namespace ferrule::passes {

/// `window` with the work of `pad` as its own, if that only adds `filling` around the spatial axes.
/// `pad` may be null.
std::optional<ops::Window> with_padding(ops::Window window, const Node* pad, double filling);

}  // namespace ferrule::passes
