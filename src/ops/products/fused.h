#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "base/program.h"
#include "graph/op.h"
#include "ops/quantized/packing.h"
#include "ops/windows/conv.h"

// The products that passes and the importer make. No model names them, and they compute in float32.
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

/// (x [..., K], weights, bias [N]?, residual?, scales?, zero_points?): a product with constant
/// weights and an epilogue. The weights are [K, N], or [N, K] if `transposed`, or else packed. The
/// residual and the product broadcast against each other, and the residual's last axis is N.
class Linear final : public Op {
 public:
  Linear(bool transposed, Epilogue epilogue, std::optional<Packing> packing = {})
      : transposed(transposed), epilogue(std::move(epilogue)), packing(packing) {}
  explicit Linear(const Packing& packing) : Linear(true, {}, packing) {}

  Linear with(Epilogue other) const { return {transposed, std::move(other), packing}; }

  std::string_view name() const override { return "Linear"; }
  Arity arity() const override { return packing ? Arity{2, 6} : Arity{2, 4}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// K and N, for weights of rank 2 unless they are packed.
  std::pair<Dim, Dim> sizes(const Fact& weights) const;

  const bool transposed;
  const Epilogue epilogue;
  const std::optional<Packing> packing;
};

}  // namespace ferrule::ops
