#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that set a diagonal, a triangle or some listed places against a plain background.
namespace ferrule::ops {

OpPtr make_eye_like(const Attributes& attributes);
OpPtr make_one_hot(const Attributes& attributes);
OpPtr make_trilu(const Attributes& attributes);

}  // namespace ferrule::ops
