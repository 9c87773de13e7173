// Splits an operator whose output's size depends on data, so that only a count decides the size.
#include "ops/elements.h"
#include "ops/movement/views.h"
#include "ops/selection/boxes.h"
#include "ops/selection/masks.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

bool count_non_zeros(Graph& graph, Node& node) {
  Value* x = node.inputs[0];
  Patch patch(graph, node);
  if (ops::is_float(x->type) || ops::is_integer(x->type)) {
    x = patch.add(ops::Cast(DataType::Bool), {x});
  }
  if (x->type != DataType::Bool) return false;
  const Node& counted =
      graph.add_node(node.name, std::make_shared<ops::RunningCount>(), {x}, 2, &node);
  return patch.apply(patch.add(ops::CountedNonZero(), counted.outputs));
}

bool count_boxes(Graph& graph, Node& node, const ops::NonMaxSuppression& op) {
  const Node& padded =
      graph.add_node(node.name, std::make_shared<ops::PaddedNonMaxSuppression>(op.centered),
                     node.inputs, 2, &node);
  Patch patch(graph, node);
  Value* zero = patch.integers({0});
  return patch.apply(patch.add(ops::Slice(), {padded.outputs[0], zero, padded.outputs[1], zero}));
}

}  // namespace

bool count_results(Graph& graph, Node& node) {
  if (const auto* op = node.as<ops::NonMaxSuppression>()) return count_boxes(graph, node, *op);
  return node.as<ops::NonZero>() != nullptr && count_non_zeros(graph, node);
}

}  // namespace ferrule::passes
