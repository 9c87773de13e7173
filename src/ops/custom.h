#pragma once

#include "ferrule/custom_operator.h"
#include "graph/op.h"

namespace ferrule::ops {

/// One node of a caller's own operator. It makes the first kernel, and throws what that throws.
OpPtr make_custom(CustomOperator definition, CustomNode node);

}  // namespace ferrule::ops
