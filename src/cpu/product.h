#pragma once

#include "cpu/kernels.h"
#include "cpu/matrix.h"
#include "ops/fused.h"

namespace ferrule::cpu {

/// `out = epilogue(x weights + bias, residual)` along the last axis. The operands have the same
/// leading axes, and the last axis of `out` and of the residual, which may be omitted, is
/// consecutive.
void apply_weights(Stream& stream, const Operand& x, const PackedMatrix& weights,
                   const ops::Epilogue& epilogue, const Operand& residual, const Operand& out);

/// The elements of a constant float32 input, or null if the node omits it.
const float* constant_floats(const Value* input);

/// Whether a node's weights are constant and not empty, and its bias constant or omitted.
bool has_constant_weights(const Node& node);

}  // namespace ferrule::cpu
