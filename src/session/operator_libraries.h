#pragma once

#include <vector>

#include "ferrule/options.h"

namespace ferrule::session {

/// A library's static objects are destroyed while the process exits. So the operators that are
/// from one are changed: an exit waits for their calls in flight, other threads get no more of
/// them, and their kernels are no longer destroyed.
std::vector<CustomOperator> safe_at_exit(std::vector<CustomOperator> operators);

}  // namespace ferrule::session
