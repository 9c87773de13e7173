#include <algorithm>

#include "ops/elementwise/cast.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"
#include "ops/movement/views.h"
#include "ops/random/random.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

bool all_equal(const Value* list, int64_t number) {
  const auto values = list->integers();
  return values && std::ranges::count(*values, number) == std::ssize(*values);
}

bool is_off(const Value* flag) {
  return flag == nullptr || (flag->is_constant() && flag->type == DataType::Bool &&
                             std::ranges::count(flag->data.data<bool>(), true) == 0);
}

bool returns_first_input(const Node& node) {
  const Value* x = node.inputs[0];
  const Value* y = node.outputs[0];
  if (node.as<ops::Identity>()) return true;
  if (node.as<ops::Dropout>()) return is_off(node.inputs[2]);
  if (node.as<ops::Cast>() || node.as<ops::CastLike>()) return x->type == y->type;
  if (node.as<ops::Concat>() || node.as<ops::Mean>() || ops::is_variadic(node))
    return node.inputs.size() == 1;
  if (!same_shape(x, y)) return false;
  if (node.as<ops::Slice>()) return node.inputs[4] == nullptr || all_equal(node.inputs[4], 1);
  if (node.as<ops::Pad>()) return all_equal(node.inputs[1], 0);
  if (const auto* op = node.as<ops::Transpose>())
    return std::ranges::is_sorted(op->order(x->rank()));
  return node.as<ops::Reshaping>() || node.as<ops::Expand>() || node.as<ops::Split>();
}

/// The x of `x * 1`, `1 * x` and `x / 1`. Adding zero is no identity: it changes -0.
Value* times_one(const Node& node) {
  const bool multiplies = is(&node, Function::Mul);
  if (!multiplies && !is(&node, Function::Div)) return nullptr;
  Value* a = node.inputs[0];
  Value* b = node.inputs[1];
  if (scalar_beside(b, a) == 1) return a;
  return multiplies && scalar_beside(a, b) == 1 ? b : nullptr;
}

}  // namespace

bool remove_identity(Graph& graph, Node& node) {
  if (node.inputs.empty() || node.inputs[0] == nullptr) return false;
  const Value* first = node.outputs[0];
  if (first->uses.empty() && !first->is_output()) return false;
  Value* same = returns_first_input(node) ? node.inputs[0] : times_one(node);
  return same != nullptr && Patch(graph, node).apply(same);
}

}  // namespace ferrule::passes
