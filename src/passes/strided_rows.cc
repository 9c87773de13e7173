// A GPU's Linear takes its rows and its residual in any order, so views need not stand in its way.
// PyTorch's attention puts the sequence ahead of the batch, and would otherwise copy at each step.
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Linear;
using ops::Transpose;

bool add_to_transposed(Graph& graph, Node& add, Value* turned) {
  const Node* transpose = made_by<Transpose>(exclusive(turned));
  const Node* linear = made_by<Linear>(exclusive(input(transpose)));
  Value* addend = other_operand(add, turned);
  if (linear == nullptr || linear->inputs[3] != nullptr || !same_shape(turned, addend) ||
      !fits_as_residual(false, turned, addend)) {
    return false;
  }
  const AxisOrder order = transpose->as<Transpose>()->order(turned->rank());
  if (order.back() != order.size() - 1) return false;
  // Its result then lies in the order of the sum, which is the one that later steps expect.
  Patch patch(graph, add, linear);
  std::vector<Value*> inputs = linear->inputs;
  if (!inputs[0]->shape || inputs[0]->rank() != order.size()) return false;
  inputs[0] = patch.add(transpose->op, {inputs[0]});
  inputs[3] = addend;
  return patch.apply(patch.add(linear->op, inputs));
}

}  // namespace

bool sink_reshape(Graph& graph, Node& node) {
  if (!node.as<Linear>() || node.inputs[3] != nullptr) return false;
  const Value* rows = node.inputs[0];
  Value* x = input(made_by<ops::Reshaping>(rows));
  if (x == nullptr || !x->shape || !rows->shape || rows->rank() != 2 || x->rank() != 3 ||
      x->dims().back() != rows->dims().back()) {
    return false;
  }
  const auto [depth, width] = node.as<Linear>()->sizes(*node.inputs[1]);
  if (!differs(depth, 0) || !differs(width, 0)) return false;
  Patch patch(graph, node);
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = x;
  return patch.apply(
      patch.add(ops::Reshape(), {patch.add(node.op, inputs), patch.integers({-1, width.value()})}));
}

bool add_across_transpose(Graph& graph, Node& node) {
  return is(&node, Function::Add) && node.inputs.size() == 2 &&
         (add_to_transposed(graph, node, node.inputs[0]) ||
          add_to_transposed(graph, node, node.inputs[1]));
}

}  // namespace ferrule::passes
