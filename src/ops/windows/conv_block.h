#pragma once

#include <optional>
#include <utility>

#include "ops/products/fused.h"

namespace ferrule::ops {

/// A depthwise FusedConv of pictures, with a 1×1 one ahead of it, after it or both, so that the
/// wide tensors between them need never exist whole. Its inputs are x, a residual for the last, and
/// then the weights and the bias of each of the three.
class ConvBlock final : public Op {
 public:
  enum Input : std::uint8_t { kResidual = 1, kExpand = 2, kDepthwise = 4, kProject = 6 };

  ConvBlock(std::optional<FusedConv> expand, FusedConv depthwise, std::optional<FusedConv> project)
      : expand(std::move(expand)), depthwise(std::move(depthwise)), project(std::move(project)) {}

  std::string_view name() const override { return "ConvBlock"; }
  Arity arity() const override { return {1, 8}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const std::optional<FusedConv> expand;
  const FusedConv depthwise;
  const std::optional<FusedConv> project;
};

}  // namespace ferrule::ops
