#include <algorithm>

#include "graph/evaluate.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "ops/products/matmul.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Elementwise;

/// Whether adding `addend` to `sum` leaves its shape as it is, in every run.
bool fits_into(const Value* addend, const Value* sum) {
  if (!addend->shape || !sum->shape || addend->rank() > sum->rank()) return false;
  return std::equal(addend->dims().rbegin(), addend->dims().rend(), sum->dims().rbegin(),
                    [](const Dim& part, const Dim& whole) { return part == 1 || part == whole; });
}

/// The scale and the sum become nodes of their own, for the rewrites that make epilogues.
bool from_gemm(Patch patch, const Node& node, const ops::Gemm& gemm, Budget& budget) {
  Value* x = node.inputs[0];
  Value* addend = node.inputs[2];
  // A transpose depends on the rank, and only Gemm would refuse an addend that enlarges the result.
  if (!x->shape || (addend != nullptr && !fits_into(addend, node.outputs[0]))) return false;
  if (gemm.transpose_a && x->rank() > 1)
    x = patch.add(ops::Transpose(last_two_swapped(x->rank())), {x});
  const Elementwise multiply(Function::Mul);
  Value* result = patch.add(ops::Linear(gemm.transpose_b, {}), {x, node.inputs[1]});
  if (gemm.alpha != 1) result = patch.add(multiply, {result, patch.constant(gemm.alpha)});
  if (addend == nullptr || gemm.beta == 0) return patch.apply(result);
  if (gemm.beta != 1) {
    Value* beta = patch.constant(gemm.beta);
    addend = addend->is_constant() && budget.copy(*addend)
                 ? patch.constant(evaluate(multiply, {addend->data, beta->data})[0])
                 : patch.add(multiply, {addend, beta});
  }
  return patch.apply(patch.add(Elementwise(Function::Add), {result, addend}));
}

}  // namespace

bool fuse_linear(Graph& graph, Node& node, Budget& budget) {
  const auto* gemm = node.as<ops::Gemm>();
  if (gemm == nullptr && !node.as<ops::MatMul>()) return false;
  if (!is_float_constant(node.inputs[1]) || node.inputs[1]->rank() != 2) return false;
  Patch patch(graph, node);
  if (gemm != nullptr) return from_gemm(patch, node, *gemm, budget);
  return patch.apply(patch.add(ops::Linear(false, {}), node.inputs));
}

}  // namespace ferrule::passes
