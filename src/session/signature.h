#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ferrule/session.h"

namespace ferrule::session {

/// The feeds in the model's order. Throws unless they are just what it declares.
std::vector<Tensor> arrange_inputs(const ModelInfo& info, const Feeds& feeds);

/// The positions of the named outputs. Throws for a name that the model lacks.
std::vector<std::size_t> find_outputs(const ModelInfo& info, const std::vector<std::string>& names);

}  // namespace ferrule::session
