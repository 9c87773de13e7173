#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that copy elements in a fixed pattern.
namespace ferrule::ops {

/// DepthToSpace and SpaceToDepth: one copy, in either direction.
class Blocks final : public Op {
 public:
  Blocks(bool to_space, const Attributes& attributes);

  std::string_view name() const override { return to_space ? "DepthToSpace" : "SpaceToDepth"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool to_space;
  const int64_t block;
  const bool channel_first;  ///< Whether a channel's blocks are neighbours among the deep channels.
};

OpPtr make_depth_to_space(const Attributes& attributes);
OpPtr make_space_to_depth(const Attributes& attributes);
OpPtr make_tile(const Attributes& attributes);

}  // namespace ferrule::ops
