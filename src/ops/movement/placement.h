#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that place the steps of each sequence in a batch, by its own length or start.
namespace ferrule::ops {

OpPtr make_reverse_sequence(const Attributes& attributes);
OpPtr make_tensor_scatter(const Attributes& attributes);

}  // namespace ferrule::ops
