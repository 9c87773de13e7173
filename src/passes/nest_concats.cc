#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ops/movement/concat.h"
#include "passes/rewrites.h"

namespace ferrule::passes {

Rewrite nest_concats() {
  /// The latest Concat that starts with a value, as it was written.
  struct Seen {
    std::vector<Value*> parts;
    Node* node;
  };
  return [seen = std::unordered_map<const Value*, Seen>()](Graph& graph, Node& node) mutable {
    const auto* concat = node.as<ops::Concat>();
    if (concat == nullptr || node.outputs[0]->contents) return false;
    Seen& latest = seen[node.inputs[0]];
    const Seen earlier = std::exchange(latest, {node.inputs, &node});
    const auto* head = earlier.node != nullptr ? earlier.node->as<ops::Concat>() : nullptr;
    if (head == nullptr || head->axis != concat->axis ||
        earlier.parts.size() >= node.inputs.size() ||
        !std::equal(earlier.parts.begin(), earlier.parts.end(), node.inputs.begin())) {
      return false;
    }
    std::vector<Value*> inputs(node.inputs.begin() + std::ssize(earlier.parts) - 1,
                               node.inputs.end());
    inputs[0] = earlier.node->outputs[0];
    latest.node = &graph.rewrite(node, node.op, std::move(inputs));
    return true;
  };
}

}  // namespace ferrule::passes
