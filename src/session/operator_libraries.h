#pragma once

#include <vector>

#include "ferrule/options.h"

namespace ferrule::session {

/// Checks the caller's operators, and gives their types as the importer has them.
///
/// A library's static objects are destroyed while the process exits. So the operators that are
/// from one are changed: an exit waits for their calls in flight, other threads get no more of
/// them, and their kernels are no longer destroyed.
std::vector<CustomOperator> prepare_operators(std::vector<CustomOperator> operators);

}  // namespace ferrule::session
