#pragma once

#include <memory>
#include <utility>

#include "base/program.h"
#include "graph/op.h"
#include "ops/windows/conv.h"

// The operators that passes make. No model names them, and they take float32 alone.
namespace ferrule::ops {

/// What follows a product and its bias: `program(after(before(product + bias) + residual))`.
/// Without a residual, `after` is the identity.
struct Epilogue {
  Activation before = {};
  Activation after = {};

  /// Null for none. If it has a second input, it takes the residual as that, which is then not
  /// added. Only the CPU runs one.
  std::shared_ptr<const Program> program = {};
};

/// The plain kernel of an epilogue. The residual may be omitted.
Tensor apply_epilogue(const Epilogue& epilogue, const Tensor& product, const Tensor& residual);

/// (x, weights, bias?, residual?): a Conv with an epilogue. The residual has the output's shape.
class FusedConv final : public Op {
 public:
  FusedConv(Conv conv, Epilogue epilogue) : conv(std::move(conv)), epilogue(std::move(epilogue)) {}

  std::string_view name() const override { return "FusedConv"; }
  Arity arity() const override { return {2, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Conv conv;
  const Epilogue epilogue;
};

/// (x [..., K], weights, bias [N]?, residual?): a product with constant weights and an epilogue.
/// The weights are [K, N], or [N, K] if `transposed`. The residual and the product broadcast
/// against each other, and the residual's last axis is N.
class Linear final : public Op {
 public:
  Linear(bool transposed, Epilogue epilogue)
      : transposed(transposed), epilogue(std::move(epilogue)) {}

  std::string_view name() const override { return "Linear"; }
  Arity arity() const override { return {2, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool transposed;
  const Epilogue epilogue;
};

/// (q [..., L, D], keys [..., D, S], values [..., S, E], mask?):
/// `softmax(scale * q keys + mask) values`, over the last axis. Each has rank 2 or more. The
/// leading axes of all four broadcast; the mask's last two must broadcast to [L, S].
class FusedAttention final : public Op {
 public:
  FusedAttention(float scale, bool zero_nans) : scale(scale), zero_nans(zero_nans) {}

  std::string_view name() const override { return "FusedAttention"; }
  Arity arity() const override { return {3, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const float scale;

  /// Whether NaN probabilities, which a wholly masked row has, count as zero.
  const bool zero_nans;
};

}  // namespace ferrule::ops
