#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that copy elements in a fixed pattern.
namespace ferrule::ops {

OpPtr make_depth_to_space(const Attributes& attributes);
OpPtr make_space_to_depth(const Attributes& attributes);
OpPtr make_tile(const Attributes& attributes);
OpPtr make_trilu(const Attributes& attributes);

}  // namespace ferrule::ops
