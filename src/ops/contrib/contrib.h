#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The rarer operators of `com.microsoft` that are no composition of others.
namespace ferrule::ops {

/// An LSTM's eight inputs, and then (query weights, memory weights, v, memory, memory lengths?,
/// attention weights?). Each step also reads Bahdanau's attention to the memory from the last one.
OpPtr make_attention_lstm(const Attributes& attributes);

/// TensorFlow's: (x [N, C, H, W], boxes [R, 4], batch indices [R], size [2]) to [R, C, size...].
/// A box is (y1, x1, y2, x2), where 0 and 1 are the centres of the first and the last pixel. It
/// computes in float32.
OpPtr make_crop_and_resize(const Attributes& attributes);

/// Costs [M, N] or [1, M, N] to the rows and the columns [2, L] of the cheapest path through them.
OpPtr make_dynamic_time_warping(const Attributes& attributes);

/// The inverse of each square matrix. That of a singular one is not finite.
OpPtr make_inverse(const Attributes& attributes);

/// (x, mask) to a MaxPool in which each row of a window ends at the mask's first zero. The mask's
/// planes serve those of x in turn.
OpPtr make_max_pool_with_mask(const Attributes& attributes);

}  // namespace ferrule::ops
