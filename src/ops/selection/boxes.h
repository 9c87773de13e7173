#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that take boxes in a picture.
namespace ferrule::ops {

OpPtr make_max_roi_pool(const Attributes& attributes);
OpPtr make_non_max_suppression(const Attributes& attributes);
OpPtr make_roi_align(const Attributes& attributes);

}  // namespace ferrule::ops
