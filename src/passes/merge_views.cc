#include <algorithm>

#include "ops/movement/views.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Reshaping;
using ops::Transpose;

/// Transpose(Transpose(x)).
bool merge_transposes(Patch patch, const Node& outer) {
  const Node* inner = made_by<Transpose>(outer.inputs[0]);
  if (inner == nullptr || !inner->inputs[0]->shape) return false;
  Value* x = inner->inputs[0];
  const AxisOrder first = inner->as<Transpose>()->order(x->rank());
  AxisOrder order = outer.as<Transpose>()->order(x->rank());
  for (std::size_t& axis : order) axis = first[axis];
  return patch.apply(std::ranges::is_sorted(order) ? x : patch.add(Transpose(order), {x}));
}

/// Reshape(Reshape(x)), with any operators that only change the shape.
bool merge_reshapes(Patch patch, const Node& outer) {
  Value* x = input(made_by<Reshaping>(outer.inputs[0]));
  const Value* result = outer.outputs[0];
  if (x == nullptr || !result->shape) return false;
  if (same_shape(x, result)) return patch.apply(x);
  // The inner one may have to copy, and then its other readers had better share that copy.
  const std::optional<Shape> shape = to_shape(result->dims());
  if (!shape || exclusive(outer.inputs[0]) == nullptr) return false;
  return patch.apply(patch.add(ops::Reshape(true), {x, patch.integers(*shape)}));
}

/// Reshape(Transpose(Reshape(x))), where the Reshapes only join the leading axes and part them
/// again. That is how torch.export transposes attention's keys, and the joining takes a copy.
bool merge_batched_transpose(Patch patch, const Node& outer) {
  const Value* joined = transposed_matrices(outer.inputs[0]);
  Value* x = input(made_by<Reshaping>(joined));
  if (x == nullptr || !x->shape || x->rank() < 2) return false;
  Dims dims = x->dims();
  if (!std::equal(dims.end() - 2, dims.end(), joined->dims().end() - 2)) return false;
  std::swap(dims[dims.size() - 1], dims[dims.size() - 2]);
  if (outer.outputs[0]->shape != dims) return false;
  return patch.apply(patch.add(Transpose(last_two_swapped(dims.size())), {x}));
}

}  // namespace

bool merge_views(Graph& graph, Node& node) {
  const Patch patch(graph, node);
  if (node.as<Transpose>()) return merge_transposes(patch, node);
  return node.as<Reshaping>() &&
         (merge_reshapes(patch, node) || merge_batched_transpose(patch, node));
}

}  // namespace ferrule::passes
