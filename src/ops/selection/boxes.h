#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that take boxes in a picture.
namespace ferrule::ops {

OpPtr make_non_max_suppression(const Attributes& attributes);

}  // namespace ferrule::ops
