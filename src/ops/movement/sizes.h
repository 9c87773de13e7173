#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that turn sizes into tensors, and tensors into sizes.
namespace ferrule::ops {

OpPtr make_constant_of_shape(const Attributes& attributes);
OpPtr make_range(const Attributes& attributes);
OpPtr make_shape(const Attributes& attributes);
OpPtr make_size(const Attributes& attributes);

}  // namespace ferrule::ops
