#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators on integers that stand for `scale * (integer - zero_point)`. No sum saturates.
namespace ferrule::ops {

OpPtr make_conv_integer(const Attributes& attributes);
OpPtr make_dequantize_linear(const Attributes& attributes);
OpPtr make_dynamic_quantize_linear(const Attributes& attributes);
OpPtr make_q_linear_conv(const Attributes& attributes);
OpPtr make_q_linear_mat_mul(const Attributes& attributes);
OpPtr make_quantize_linear(const Attributes& attributes);

}  // namespace ferrule::ops
