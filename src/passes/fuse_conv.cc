#include "ops/guards.h"
#include "ops/movement/pad.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/padding.h"
#include "passes/rewrites.h"

namespace ferrule::passes {

bool fuse_conv(Graph& graph, Node& node) {
  const auto* conv = node.as<ops::Conv>();
  if (conv == nullptr) return false;
  Value* x = node.inputs[0];
  Value* weights = node.inputs[1];
  Value* bias = node.inputs[2];
  if (!is_float_constant(weights) || (bias != nullptr && !is_float_constant(bias))) return false;

  const Node* pad = made_by<ops::Pad>(exclusive(x));
  const std::optional<ops::Window> padded = with_padding(conv->window, pad, 0);
  Patch patch(graph, node);
  const ops::FusedConv fused({padded.value_or(conv->window), conv->groups}, {});
  if (padded) x = input(pad);
  if (!ops::holds_guard(bias)) return patch.apply(patch.add(fused, {x, weights, bias}));
  if (weights->rank() < 3) return false;
  Shape per_channel(weights->rank() - 1, 1);
  per_channel[0] = static_cast<int64_t>(bias->data.size());
  Value* guard = patch.constant(bias->data.reshaped(per_channel));
  return patch.apply(
      patch.add(ops::Elementwise(Function::Add), {patch.add(fused, {x, weights}), guard}));
}

}  // namespace ferrule::passes
