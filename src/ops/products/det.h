#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// Its shape. Throws unless its last two axes may be equal.
const Dims& square_matrices(const Fact* input);

OpPtr make_det(const Attributes& attributes);

}  // namespace ferrule::ops
