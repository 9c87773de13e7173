#include "ops/windows/conv_block.h"

#include <algorithm>
#include <array>

#include "base/spans.h"
#include "graph/evaluate.h"

namespace ferrule::ops {
namespace {

/// Calls `apply(conv, its first input, whether it is the last)` for each of a block's.
template <class Apply>
void for_each_stage(const ConvBlock& block, const Apply& apply) {
  if (block.expand) apply(*block.expand, ConvBlock::kExpand, false);
  apply(block.depthwise, ConvBlock::kDepthwise, !block.project);
  if (block.project) apply(*block.project, ConvBlock::kProject, true);
}

}  // namespace

void ConvBlock::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
  for_each_stage(*this, [&](const FusedConv& conv, std::size_t first, bool is_last) {
    const Fact x{DataType::Float32, outputs[0].shape};
    conv.infer(
        std::array{&x, inputs[first], inputs[first + 1], is_last ? inputs[kResidual] : nullptr},
        outputs);
  });
}

void ConvBlock::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  Tensor x = inputs[0];
  for_each_stage(*this, [&](const FusedConv& conv, std::size_t first, bool is_last) {
    x = evaluate(conv,
                 {x, inputs[first], inputs[first + 1], is_last ? inputs[kResidual] : Tensor()})[0];
  });
  copy_range(x.bytes(), outputs[0].bytes().begin());
}

}  // namespace ferrule::ops
