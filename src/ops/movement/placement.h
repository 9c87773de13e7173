#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that pick or place elements by a mask, an index or a length.
namespace ferrule::ops {

OpPtr make_compress(const Attributes& attributes);
OpPtr make_eye_like(const Attributes& attributes);
OpPtr make_one_hot(const Attributes& attributes);
OpPtr make_reverse_sequence(const Attributes& attributes);
OpPtr make_tensor_scatter(const Attributes& attributes);
OpPtr make_unique(const Attributes& attributes);

}  // namespace ferrule::ops
