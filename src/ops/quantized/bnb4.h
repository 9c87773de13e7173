#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (codes, absmax) to float32 [N, K]: the FP4 or NF4 weights of bitsandbytes, by the attributes of
/// a MatMulBnb4. The blocks run on from one row to the next.
OpPtr make_unpack_bnb4(const Attributes& attributes);

}  // namespace ferrule::ops
