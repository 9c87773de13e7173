#include <algorithm>

#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// The Split along `axis` whose outputs, all and in order, are the first of `parts`.
const Node* split_at_front(std::span<Value* const> parts, int64_t axis) {
  const Node* split = made_by<ops::Split>(parts[0]);
  if (split == nullptr || !parts[0]->shape || split->outputs.size() > parts.size()) return nullptr;
  const std::size_t rank = parts[0]->rank();
  const bool matches =
      resolve_axis(split->as<ops::Split>()->axis, rank) == resolve_axis(axis, rank) &&
      std::ranges::equal(split->outputs, parts.first(split->outputs.size()));
  return matches ? split : nullptr;
}

}  // namespace

bool undo_split(Graph& graph, Node& node) {
  const auto* concat = node.as<ops::Concat>();
  if (concat == nullptr || !node.outputs[0]->shape) return false;
  std::vector<Value*> inputs;
  for (std::span<Value* const> parts = node.inputs; !parts.empty();) {
    const Node* split = split_at_front(parts, concat->axis);
    inputs.push_back(split != nullptr ? split->inputs[0] : parts[0]);
    parts = parts.subspan(split != nullptr ? split->outputs.size() : 1);
  }
  if (inputs == node.inputs) return false;
  Patch patch(graph, node);
  return patch.apply(inputs.size() == 1 ? inputs[0] : patch.add(node.op, inputs));
}

}  // namespace ferrule::passes
