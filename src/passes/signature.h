#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace ferrule::passes {

/// Nodes with equal signatures compute the same. Small constants count by their elements, and other
/// inputs by `identity`. None for an operator that exporters seldom repeat.
std::optional<std::string> signature_of(const Node& node, const void* (*identity)(const Value&));

}  // namespace ferrule::passes
