#include "ops/products/fused.h"
#include "ops/reductions/softmax.h"
#include "ops/reductions/softmax_average.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// A GPU gives each lane to one thread.
constexpr int64_t kLongestLane = 64;

/// The axis that a product sums over, if that sum is all that it computes.
std::optional<std::size_t> summed_axis(const Node& node) {
  const auto* conv = is_pointwise(node) ? node.as<ops::FusedConv>() : nullptr;
  const auto* linear = node.as<ops::Linear>();
  if (conv == nullptr && (linear == nullptr || linear->packing)) return std::nullopt;
  const ops::Epilogue& epilogue = conv != nullptr ? conv->epilogue : linear->epilogue;
  if (node.inputs[2] != nullptr || node.inputs[3] != nullptr || epilogue.before != Activation{} ||
      !node.inputs[0]->shape || !node.outputs[0]->shape) {
    return std::nullopt;
  }
  return conv != nullptr ? 1 : node.inputs[0]->rank() - 1;
}

}  // namespace

bool fuse_softmax_average(Graph& graph, Node& node) {
  const std::optional<std::size_t> axis = summed_axis(node);
  const Node* softmax = axis ? made_by<ops::Softmax>(exclusive(node.inputs[0])) : nullptr;
  if (softmax == nullptr || node.outputs[0]->dims()[*axis] != 1) return false;
  const ops::Softmax& op = *softmax->as<ops::Softmax>();
  const std::size_t rank = node.inputs[0]->rank();
  const Tensor& weights = node.inputs[1]->data;
  const auto length = static_cast<int64_t>(weights.size());
  if (resolve_axis(op.axis, rank) != axis || (op.flatten && *axis + 1 != rank) || length == 0 ||
      length > kLongestLane) {
    return false;
  }
  Patch patch(graph, node);
  Value* values = patch.constant(weights.reshaped({length}));
  return patch.apply(patch.add(ops::SoftmaxAverage(*axis), {input(softmax), values}));
}

}  // namespace ferrule::passes
