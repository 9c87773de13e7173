// Element-wise operators that move ahead of a Concat, to where they cost no step of their own.
#include <algorithm>

#include "ops/guards.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "passes/extend_epilogue.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

constexpr int kMaxMoves = 6;

/// The inputs whose elements a Concat, a Transpose or a Reshaping hands on. None for other nodes.
std::vector<Value*> moved_inputs(const Node& node) {
  if (node.as<ops::Concat>()) return node.inputs;
  if (node.as<ops::Reshaping>() || node.as<ops::Transpose>()) return {node.inputs[0]};
  return {};
}

/// Adds the nodes that compute the elements of `value` to `sources`. Returns false if anything else
/// reads those elements on their way.
// NOLINTNEXTLINE(misc-no-recursion): it counts down.
bool find_sources(const Value* value, int depth, std::vector<Node*>& sources) {
  const auto reads = [](const Use& use) { return !use.node->op->reads_only_shapes(); };
  if (value->producer == nullptr || depth == 0 || value->is_output() ||
      std::ranges::count_if(value->uses, reads) != 1) {
    return false;
  }
  const std::vector<Value*> parts = moved_inputs(*value->producer);
  if (parts.empty()) sources.push_back(value->producer);
  for (const Value* part : parts) {
    if (!find_sources(part, depth - 1, sources)) return false;
  }
  return true;
}

/// Whether an operand is the same all along an axis of a result that has `rank` of them.
bool repeats_along(const Value* operand, std::size_t axis, std::size_t rank) {
  if (operand == nullptr) return true;
  if (!operand->shape || operand->rank() > rank) return false;
  const std::size_t missing = rank - operand->rank();
  return axis < missing || operand->dims()[axis - missing] == 1;
}

/// Whether it is a part that an element-wise chain could go on from.
bool ends_chain(Value* part) {
  const Node* node = made_by<ops::Elementwise>(exclusive(part));
  return node != nullptr && !ops::needs_denormals(*node);
}

bool distribute(Graph& graph, Node& node, Value* whole) {
  const Node* concat = made_by<ops::Concat>(exclusive(whole));
  if (concat == nullptr || whole->type != DataType::Float32 ||
      !same_shape(whole, node.outputs[0]) || !std::ranges::all_of(concat->inputs, ends_chain)) {
    return false;
  }
  const std::size_t axis = resolve_axis(concat->as<ops::Concat>()->axis, whole->rank());
  const auto suits = [&](const Value* operand) {
    return operand == whole || repeats_along(operand, axis, whole->rank());
  };
  if (!std::ranges::all_of(node.inputs, suits)) return false;
  Patch patch(graph, node);
  std::vector<Value*> results;
  for (Value* part : concat->inputs) {
    std::vector<Value*> operands = node.inputs;
    std::ranges::replace(operands, whole, part);
    results.push_back(patch.add(node.op, operands));
  }
  return patch.apply(patch.add(concat->op, results));
}

}  // namespace

bool hoist_activation(Graph& graph, Node& node) {
  const std::optional<Activation> activation = activation_of(&node);
  std::vector<Node*> products;
  if (!activation || !find_sources(node.inputs[0], kMaxMoves, products)) {
    return false;
  }
  const auto has_room = [&](const Node* product) {
    return followed_by(*product, *activation) != nullptr;
  };
  if (!std::ranges::all_of(products, has_room)) return false;
  for (Node* product : products)
    graph.rewrite(*product, followed_by(*product, *activation), product->inputs);
  return Patch(graph, node).apply(node.inputs[0]);
}

bool distribute_over_concat(Graph& graph, Node& node) {
  if (!node.as<ops::Elementwise>() || ops::needs_denormals(node)) return false;
  return std::ranges::any_of(std::vector(node.inputs),
                             [&](Value* x) { return distribute(graph, node, x); });
}

}  // namespace ferrule::passes
