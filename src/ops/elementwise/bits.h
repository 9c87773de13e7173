#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that move bits between elements.
namespace ferrule::ops {

OpPtr make_bit_cast(const Attributes& attributes);
OpPtr make_pack(const Attributes& attributes);
OpPtr make_unpack(const Attributes& attributes);

}  // namespace ferrule::ops
