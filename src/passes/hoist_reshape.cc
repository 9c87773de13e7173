#include "ops/movement/reshape_rows.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {

// Reshape(Linear(x)) is Linear(Reshape(x)) if the last axis stays. Exporters wrap each Gemm in a
// pair of Reshapes, and the two then cancel. Where a size of 0 could make the second give another
// shape than the first took, they stay as views.
bool hoist_reshape(Graph& graph, Node& node) {
  if (!node.as<ops::Reshaping>()) return false;
  const Node* linear = made_by<ops::Linear>(exclusive(node.inputs[0]));
  const Value* result = node.outputs[0];
  if (linear == nullptr || linear->inputs[3] != nullptr || !result->shape) return false;
  const auto [depth, width] = linear->as<ops::Linear>()->sizes(*linear->inputs[1]);
  Dims wanted = result->dims();
  if (wanted.empty() || wanted.back() != width || width == 0) return false;
  wanted.back() = depth;

  Patch patch(graph, node, linear);
  std::vector<Value*> inputs = linear->inputs;
  Value* original = input(made_by<ops::Reshaping>(inputs[0]));
  if (original != nullptr && original->shape == wanted && inputs[0]->shape &&
      inputs[0]->dims().back() == wanted.back() && wanted.back() != 0) {
    inputs[0] = original;
  } else if (const auto shape = to_shape(wanted);
             shape && inputs[0]->shape && to_shape(inputs[0]->dims())) {
    inputs[0] = patch.add(ops::Reshape(true), {inputs[0], patch.integers(*shape)});
  } else if (original != nullptr && node.as<ops::Reshape>()) {
    inputs[0] = patch.add(ops::ReshapeRows(*node.as<ops::Reshape>(), width.value()),
                          {inputs[0], node.inputs[1]});
  } else {
    return false;
  }
  return patch.apply(patch.add(linear->op, inputs));
}

}  // namespace ferrule::passes
