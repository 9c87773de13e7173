#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that find where a tensor is not zero.
namespace ferrule::ops {

OpPtr make_compress(const Attributes& attributes);
OpPtr make_non_zero(const Attributes& attributes);

}  // namespace ferrule::ops
