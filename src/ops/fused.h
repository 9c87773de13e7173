#pragma once

#include <optional>
#include <utility>

#include "base/activation.h"
#include "graph/op.h"
#include "ops/conv.h"
#include "ops/unary.h"

// The operators that passes make. No model names them, and they take float32 alone.
namespace ferrule::ops {

/// What follows a product and its bias: `after(before(product + bias) + residual)`. Without a
/// residual, `after` is the identity.
struct Epilogue {
  Activation before = {};
  Activation after = {};
};

/// The activation that `op` is, if it is one.
std::optional<Activation> as_activation(const Unary& op);

/// One activation as a node.
class Activate final : public Op {
 public:
  explicit Activate(Activation activation) : activation(activation) {}

  std::string_view name() const override { return "Activate"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Activation activation;
};

/// (x, weights, bias?, residual?): a Conv with an epilogue. The residual has the output's shape.
class FusedConv final : public Op {
 public:
  FusedConv(Conv conv, Epilogue epilogue) : conv(std::move(conv)), epilogue(epilogue) {}

  std::string_view name() const override { return "FusedConv"; }
  Arity arity() const override { return {2, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

  const Conv conv;
  const Epilogue epilogue;
};

/// (x [..., K], weights, bias [N]?, residual?): a product with constant weights and an epilogue.
/// The weights are [K, N], or [N, K] if `transposed`. The residual and the product broadcast
/// against each other, and the residual's last axis is N.
class Linear final : public Op {
 public:
  Linear(bool transposed, Epilogue epilogue) : transposed(transposed), epilogue(epilogue) {}

  std::string_view name() const override { return "Linear"; }
  Arity arity() const override { return {2, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs) const override;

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
  void compute(Inputs inputs, Outputs outputs) const override;

  const float scale;

  /// Whether NaN probabilities, which a wholly masked row has, count as zero.
  const bool zero_nans;
};

}  // namespace ferrule::ops
