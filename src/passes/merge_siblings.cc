#include <algorithm>
#include <bit>
#include <map>

#include "graph/evaluate.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::FusedConv;
using ops::Linear;

/// One wide product saves passes over the input and waits for threads. That counts for small
/// weights; to merge large ones only takes time and memory at load.
constexpr std::size_t kMaxMergedBytes = std::size_t{2} << 20;

/// Each part of a merged convolution starts on a cache line of its pixel.
constexpr int64_t kChannelAlignment = 16;

Shape as_numbers(const Activation& activation) {
  return {static_cast<int64_t>(activation.function), std::bit_cast<std::int32_t>(activation.alpha),
          std::bit_cast<std::int32_t>(activation.beta)};
}

/// Whether a Reshape would have to copy a Linear's output, if that had gaps between its rows.
bool needs_dense_rows(const Value& output) {
  std::optional<Shape> shape = output.shape ? to_shape(output.dims()) : std::nullopt;
  if (!shape || element_count(*shape) == 0) return false;
  const int64_t width = shape->back()++;
  const Strided part = Strided::dense(*shape).sliced(shape->size() - 1, 0, width);
  return std::ranges::any_of(output.uses, [&](const Use& use) {
    if (!use.node->as<ops::Reshaping>() || !use.node->outputs[0]->shape) return false;
    const std::optional<Shape> target = to_shape(use.node->outputs[0]->dims());
    return target && !part.reshaped(*target);
  });
}

/// What the products of one input must have in common to merge. None for a node that stays apart.
std::optional<Shape> traits_of(const Node& node, Target target) {
  const auto* linear = node.as<Linear>();
  const auto* fused = node.as<FusedConv>();
  if ((linear == nullptr && fused == nullptr) || node.inputs[3] != nullptr) return std::nullopt;
  if (linear != nullptr && linear->packing) return std::nullopt;
  if (linear != nullptr && target == Target::Gpu && needs_dense_rows(*node.outputs[0])) return {};
  if (linear != nullptr) return as_numbers(linear->epilogue.before);

  const Value* output = node.outputs[0];
  // On its own, a convolution writes straight into a Concat.
  const auto is_concat = [](const Use& use) { return use.node->as<ops::Concat>() != nullptr; };
  if (fused->conv.groups != 1 || !output->shape || std::ranges::any_of(output->uses, is_concat)) {
    return std::nullopt;
  }
  const ops::Window& window = fused->conv.window;
  const Shape& weights = node.inputs[1]->data.shape();
  Shape traits = as_numbers(fused->epilogue.before);
  traits.push_back(static_cast<int64_t>(window.auto_pad));
  for (std::size_t axis = 0; axis + 2 < weights.size(); ++axis) {
    traits.insert(traits.end(), {weights[axis + 2], window.stride(axis), window.dilation(axis),
                                 window.pad_begin(axis), window.pad_end(axis)});
  }
  return traits;
}

/// The axis of a product's weights that its outputs lie along.
int64_t output_axis(const Node& node) {
  const auto* linear = node.as<Linear>();
  return linear != nullptr && !linear->transposed ? 1 : 0;
}

struct Group {
  bool takes(std::size_t more_bytes) const {
    const Node& last = *products.back();
    return bytes + more_bytes <= kMaxMergedBytes &&
           (last.as<Linear>() || last.inputs[1]->data.shape()[0] % kChannelAlignment == 0);
  }

  std::vector<Node*> products;
  std::size_t bytes = 0;
};

/// Products that have one input and the same traits, in the graph's order.
std::vector<Group> find_groups(const Graph& graph, Target target) {
  std::vector<Group> groups;
  std::map<std::pair<const Value*, Shape>, std::size_t> open_groups;
  for (Node* node : graph.nodes()) {
    std::optional<Shape> traits = traits_of(*node, target);
    if (!traits) continue;
    const std::size_t bytes = node->inputs[1]->data.bytes().size();
    if (bytes == 0 || bytes >= kMaxMergedBytes) continue;
    const auto [open, is_first] = open_groups.try_emplace({node->inputs[0], *std::move(traits)});
    if (is_first || !groups[open->second].takes(bytes)) {
      open->second = groups.size();
      groups.emplace_back();
    }
    groups[open->second].products.push_back(node);
    groups[open->second].bytes += bytes;
  }
  return groups;
}

void merge(Graph& graph, const std::vector<Node*>& products) {
  const Node& first = *products[0];
  const int64_t axis = output_axis(first);
  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  Shape widths;
  for (const Node* node : products) {
    Tensor& part = weights.emplace_back(node->inputs[1]->data);
    if (output_axis(*node) != axis) part = evaluate(ops::Transpose({1, 0}), {part})[0];
    const int64_t width = widths.emplace_back(part.shape()[axis]);
    const Value* bias = node->inputs[2];
    biases.push_back(bias != nullptr ? bias->data : Tensor(DataType::Float32, {width}));
  }
  const auto joined = [&](const std::vector<Tensor>& parts, int64_t along) {
    return graph.add_constant(evaluate(ops::Concat(along), parts)[0]);
  };
  const Node& wide = graph.add_node(
      first.name, first.op, {first.inputs[0], joined(weights, axis), joined(biases, 0)}, 1, &first);
  Value* sizes = graph.add_constant(Tensor::from({std::ssize(widths)}, widths));
  const Node& split =
      graph.add_node(first.name, std::make_shared<ops::Split>(first.as<Linear>() ? -1 : 1),
                     {wide.outputs[0], sizes}, products.size(), &first);
  for (std::size_t i = 0; i < products.size(); ++i) {
    graph.replace(products[i]->outputs[0], split.outputs[i]);
  }
}

}  // namespace

void merge_siblings(Graph& graph, Budget& budget, Target target) {
  const auto can_copy = [&](const Node* product) { return budget.copy(*product->inputs[1]); };
  for (const Group& group : find_groups(graph, target)) {
    if (group.products.size() > 1 && std::ranges::all_of(group.products, can_copy)) {
      merge(graph, group.products);
    }
  }
}

}  // namespace ferrule::passes
