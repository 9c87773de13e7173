#include "passes/padding.h"

#include <algorithm>
#include <limits>

#include "ops/movement/pad.h"
#include "ops/products/fused.h"
#include "ops/windows/pool.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Window;

/// No network pads by more, and sums of such amounts cannot overflow.
constexpr int64_t kMaxPadding = 1 << 16;

bool is_rectified(const Value* x) {
  std::optional<Activation> last = activation_of(x->producer);
  if (const Node* conv = made_by<ops::FusedConv>(x)) {
    const ops::Epilogue& epilogue = conv->as<ops::FusedConv>()->epilogue;
    last = conv->inputs[3] != nullptr ? epilogue.after : epilogue.before;
  }
  return last && last->function == Function::Clamp && last->alpha >= 0 && last->beta >= 0;
}

/// Whether each window has an element of x, and the last lies where it would without `ceil_mode`.
bool always_meets(const Window& window, const Value* x) {
  if (!x->shape || x->rank() != window.kernel_shape.size() + 2) return false;
  for (std::size_t axis = 0; axis < window.kernel_shape.size(); ++axis) {
    if (!differs(x->dims()[axis + 2], 0) || window.dilation(axis) != 1 ||
        (window.ceil_mode && window.stride(axis) != 1) ||
        std::max(window.pad_begin(axis), window.pad_end(axis)) >= window.kernel_shape[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::optional<Window> with_padding(Window window, const Node* pad, double filling) {
  if (pad == nullptr || pad->as<ops::Pad>()->mode != ops::Pad::Mode::Constant) return std::nullopt;
  if ((pad->inputs[2] != nullptr ? scalar(pad->inputs[2]) : 0.0) != filling) return std::nullopt;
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

bool pad_in_pool(Graph& graph, Node& node) {
  const auto* pool = node.as<ops::MaxPool>();
  if (pool == nullptr || node.outputs.size() != 1) return false;
  const Node* pad = made_by<ops::Pad>(exclusive(node.inputs[0]));
  std::optional<Window> window =
      with_padding(pool->window, pad, -std::numeric_limits<double>::infinity());
  if (!window && pad != nullptr && is_rectified(input(pad)))
    window = with_padding(pool->window, pad, 0);
  if (!window || !always_meets(*window, input(pad))) return false;
  Patch patch(graph, node);
  return patch.apply(patch.add(ops::MaxPool(*window), {input(pad)}));
}

}  // namespace ferrule::passes
