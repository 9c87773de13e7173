#include <algorithm>

#include "ops/windows/conv_block.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// A FusedConv of pictures with constant weights.
const ops::FusedConv* as_picture_conv(const Node* node) {
  const auto* op = node != nullptr ? node->as<ops::FusedConv>() : nullptr;
  const bool suits = op != nullptr && node->inputs[1]->data.shape().size() == 4 &&
                     node->inputs[1]->data.size() > 0 && node->outputs[0]->shape &&
                     (node->inputs[2] == nullptr || node->inputs[2]->is_constant());
  return suits ? op : nullptr;
}

std::optional<ops::FusedConv> as_pointwise(const Node* node) {
  const ops::FusedConv* op = as_picture_conv(node);
  return op != nullptr && is_pointwise(*node) ? std::optional(*op) : std::nullopt;
}

/// Whether one of the pictures is likely to overflow a core's own cache. Where sizes are open, the
/// large maps are those with few channels.
bool overflows_cache(const Value* pictures) {
  constexpr int64_t kCachedFloats = 160'000;
  constexpr int64_t kFewChannels = 192;
  const Dim size = product(std::span(pictures->dims()).subspan(1));
  const Dim channels = pictures->dims()[1];
  return size.is_constant() ? size.value() > kCachedFloats
                            : channels.is_constant() && channels.value() <= kFewChannels;
}

}  // namespace

bool fuse_conv_block(Graph& graph, Node& node) {
  using ops::ConvBlock;
  constexpr std::size_t kResidual = 3;
  const ops::FusedConv* depthwise = as_picture_conv(&node);
  if (depthwise == nullptr || node.inputs[kResidual] != nullptr) return false;
  const Shape& weights = node.inputs[1]->data.shape();
  if (weights[1] != 1 || weights[0] != depthwise->conv.groups || !node.inputs[0]->shape)
    return false;

  const Node* before = made_by<ops::FusedConv>(exclusive(node.inputs[0]));
  Node* after = node.outputs[0]->only_user();
  const bool expands = as_pointwise(before) && before->inputs[kResidual] == nullptr &&
                       overflows_cache(node.inputs[0]);
  const bool projects = as_pointwise(after) && after->inputs[0] == node.outputs[0] &&
                        (expands || overflows_cache(node.outputs[0]));
  if (!expands && !projects) return false;

  std::vector<Value*> inputs(8);
  const auto take_weights = [&](const Node& stage, std::size_t first) {
    std::copy_n(stage.inputs.begin() + 1, 2, &inputs[first]);
  };
  inputs[0] = (expands ? before : &node)->inputs[0];
  if (expands) take_weights(*before, ConvBlock::kExpand);
  take_weights(node, ConvBlock::kDepthwise);
  if (projects) take_weights(*after, ConvBlock::kProject);
  if (projects) inputs[ConvBlock::kResidual] = after->inputs[kResidual];
  const ConvBlock block(as_pointwise(expands ? before : nullptr), *depthwise,
                        as_pointwise(projects ? after : nullptr));
  Patch patch(graph, projects ? *after : node, &node);
  return patch.apply(patch.add(block, inputs));
}

}  // namespace ferrule::passes
