#include <algorithm>
#include <unordered_map>

#include "graph/evaluate.h"
#include "ops/concat.h"
#include "ops/fused.h"
#include "ops/views.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Linear;

/// One wide product saves passes over the input and waits for threads. That counts for small
/// weights; to merge large ones only takes time and memory at load.
constexpr std::size_t kMaxMergedBytes = std::size_t{2} << 20;

struct Group {
  std::vector<Node*> linears;
  std::size_t bytes = 0;
};

/// Linears without residuals that have one input and one activation, in the graph's order.
std::vector<Group> find_groups(const Graph& graph) {
  std::vector<Group> groups;
  std::unordered_map<const Value*, std::size_t> open_groups;
  for (Node* node : graph.nodes()) {
    const auto* linear = node->as<Linear>();
    if (linear == nullptr || node->inputs[3] != nullptr) continue;
    const std::size_t bytes = node->inputs[1]->data.bytes().size();
    if (bytes == 0 || bytes >= kMaxMergedBytes) continue;
    const auto [open, is_first] = open_groups.try_emplace(node->inputs[0]);
    if (is_first || groups[open->second].bytes + bytes > kMaxMergedBytes ||
        groups[open->second].linears[0]->as<Linear>()->epilogue.before != linear->epilogue.before) {
      open->second = groups.size();
      groups.emplace_back();
    }
    groups[open->second].linears.push_back(node);
    groups[open->second].bytes += bytes;
  }
  return groups;
}

void merge(Graph& graph, const std::vector<Node*>& linears) {
  const Node& first = *linears[0];
  const bool transposed = first.as<Linear>()->transposed;
  const int64_t axis = transposed ? 0 : 1;
  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  Shape widths;
  for (const Node* node : linears) {
    Tensor& part = weights.emplace_back(node->inputs[1]->data);
    if (node->as<Linear>()->transposed != transposed) {
      part = evaluate(ops::Transpose({1, 0}), {part})[0];
    }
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
  const Node& split = graph.add_node(first.name, std::make_shared<ops::Split>(-1),
                                     {wide.outputs[0], sizes}, linears.size(), &first);
  for (std::size_t i = 0; i < linears.size(); ++i) {
    graph.replace(linears[i]->outputs[0], split.outputs[i]);
  }
}

}  // namespace

void merge_linears(Graph& graph) {
  for (const Group& group : find_groups(graph)) {
    if (group.linears.size() > 1) merge(graph, group.linears);
  }
}

}  // namespace ferrule::passes
