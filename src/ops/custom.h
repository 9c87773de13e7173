#pragma once

#include "ferrule/custom_operator.h"
#include "graph/op.h"

namespace ferrule::ops {

/// One node of a caller's own operator. It makes the first kernel, and throws what that throws. A
/// kernel need not give an output that `is_read` is false for.
OpPtr make_custom(CustomOperator definition, CustomNode node, std::vector<bool> is_read);

}  // namespace ferrule::ops
