#include <algorithm>

#include "ops/guards.h"
#include "ops/movement/pad.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Window;

/// No network pads by more, and sums of such amounts cannot overflow.
constexpr int64_t kMaxPadding = 1 << 16;

/// `window` with the work of `pad` as its own, if that only adds zeros around the spatial axes.
std::optional<Window> with_padding(Window window, const Node* pad) {
  if (pad == nullptr || pad->as<ops::Pad>()->mode != ops::Pad::Mode::Constant) return std::nullopt;
  if (pad->inputs[2] != nullptr && scalar(pad->inputs[2]) != 0) return std::nullopt;
  if (window.auto_pad != Window::AutoPad::NotSet && window.auto_pad != Window::AutoPad::Valid) {
    return std::nullopt;
  }
  if (!pad->outputs[0]->shape) return std::nullopt;
  const auto amounts =
      ops::Pad::amounts(std::vector<const Fact*>(pad->inputs.begin(), pad->inputs.end()));
  if (!amounts) return std::nullopt;

  const std::size_t rank = amounts->size() / 2;
  Shape pads;
  for (std::size_t i = 0; i < amounts->size(); ++i) {
    const bool is_spatial = i % rank >= 2;
    const int64_t amount = (*amounts)[i];
    if (amount < 0 || amount > (is_spatial ? kMaxPadding : 0)) return std::nullopt;
    if (is_spatial) pads.push_back(amount);
  }
  if (window.auto_pad == Window::AutoPad::NotSet && !window.pads.empty()) {
    if (window.pads.size() != pads.size() || std::ranges::max(window.pads) > kMaxPadding) {
      return std::nullopt;
    }
    std::ranges::transform(pads, window.pads, pads.begin(), std::plus());
  }
  window.auto_pad = Window::AutoPad::NotSet;
  window.pads = std::move(pads);
  return window;
}

}  // namespace

bool fuse_conv(Graph& graph, Node& node) {
  const auto* conv = node.as<ops::Conv>();
  if (conv == nullptr) return false;
  Value* x = node.inputs[0];
  Value* weights = node.inputs[1];
  Value* bias = node.inputs[2];
  if (!is_float_constant(weights) || (bias != nullptr && !is_float_constant(bias))) return false;

  const Node* pad = made_by<ops::Pad>(exclusive(x));
  const std::optional<Window> padded = with_padding(conv->window, pad);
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
