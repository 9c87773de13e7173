#pragma once

#include "base/row_walk.h"
#include "cpu/kernels.h"
#include "cpu/products/matrix.h"
#include "cpu/products/shorten.h"
#include "ops/products/fused.h"

namespace ferrule::cpu {

/// What a layer does with its sums, and where they go.
struct LayerOutput {
  const ops::Epilogue& epilogue;
  const Operand& residual;  ///< May be omitted.
  const Operand& out;
  std::optional<simd::Quantization> quantization = {};

  /// For rows that start so many elements into the buffers, and lie so far apart.
  Results rows(int64_t offset, int64_t stride, int64_t residual_offset,
               int64_t residual_stride) const;
};

/// Multiplies along the last axis. `x` holds floats, or words for weights of bytes. The operands
/// have the same leading axes. Their last axis is consecutive, though that of `x` need not be for
/// weights of floats.
void apply_weights(Stream& stream, const Operand& x, const PackedMatrix& weights,
                   const LayerOutput& output);

/// The operand repeated to `shape`, but for its last `kept` axes. An omitted one stays so.
Operand broadcast_leading(const Operand& operand, Shape shape, std::size_t kept);

/// With the last two axes swapped.
Operand transposed(Operand matrices);

/// Where each matrix starts: the view with its last two axes cut to their first position.
inline Strided matrix_corners(const Strided& view) {
  return line_starts(line_starts(view, view.rank() - 2), view.rank() - 1);
}

/// The operands of a MatMul as matrices, repeated over the output's leading axes.
struct MatMulOperands {
  explicit MatMulOperands(const Call& call);

  int64_t count() const { return matrices.rows() * matrices.length(); }

  Operand out;
  Operand a;
  Operand b;
  std::size_t down;  ///< The last axis but one.
  RowWalk matrices;  ///< Over the corners of out, a and b.
};

/// The elements of a constant float32 input, or null if the node omits it.
const float* constant_floats(const Value* input);

/// Whether a node's weights are constant and not empty, and its bias constant or omitted.
bool has_constant_weights(const Node& node);

}  // namespace ferrule::cpu
