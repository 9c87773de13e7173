// A classifier reads one token of its last layer, and a decoder the last of its prompt. What treats
// each row alone need not compute the others: select(f(a, b)) = f(select(a), select(b)).
#include <algorithm>
#include <map>
#include <ranges>

#include "ops/movement/gather.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "ops/reductions/normalization.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Each selection in a chain of them would pass all the nodes ahead of it again.
constexpr std::size_t kMaxPassed = 64;

/// The axis of a Slice along one, or of a Gather of one constant position. Like all axes here it
/// counts from the end, as broadcasting does.
std::optional<int64_t> selected_axis(const Node& node) {
  std::optional<double> axis;
  if (const auto* gather = node.as<ops::Gather>()) {
    if (scalar(node.inputs[1]) && node.inputs[1]->rank() == 0) axis = gather->axis;
  } else if (node.as<ops::Slice>()) {
    axis = scalar(node.inputs[3]);
  }
  if (!axis || !node.inputs[0]->shape) return std::nullopt;
  const std::size_t rank = node.inputs[0]->rank();
  return static_cast<int64_t>(resolve_axis(static_cast<int64_t>(*axis), rank)) -
         static_cast<int64_t>(rank);
}

Dim size_along(const Value* value, int64_t axis) {
  return std::ssize(value->dims()) + axis >= 0 ? value->dims().end()[axis] : Dim(1);
}

/// Whether each position along `axis` of its output depends on that position of its inputs alone.
bool keeps_rows_apart(const Node& node, int64_t axis) {
  const auto ends_before = [&](int64_t first_mixed) {
    const std::size_t rank = node.outputs[0]->rank();
    return std::cmp_less(static_cast<int64_t>(rank) + axis, resolve_axis(first_mixed, rank));
  };
  if (node.as<ops::Linear>()) return ends_before(-1);
  if (const auto* norm = node.as<ops::LayerNormalization>()) return ends_before(norm->axis);
  if (const auto* norm = node.as<ops::RMSNormalization>()) return ends_before(norm->axis);
  return node.as<ops::Elementwise>() && !is(&node, Function::Clip);
}

/// The inputs to select from in place of the node's output, or none if that cannot be done.
std::vector<std::size_t> row_inputs(const Node& node, int64_t axis) {
  if (node.outputs.size() != 1 || !keeps_rows_apart(node, axis)) return {};
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* value = node.inputs[i];
    const bool holds_weights = node.as<ops::Linear>() && (i == 1 || i >= ops::kScalesInput);
    if (value == nullptr || holds_weights) continue;
    if (!value->shape) return {};
    if (size_along(value, axis) == 1) continue;
    if (size_along(value, axis) != size_along(node.outputs[0], axis)) return {};
    found.push_back(i);
  }
  return found;
}

/// The nodes whose other rows nothing reads, each ahead of those that it reads.
std::vector<const Node*> passed_by(const Node& selection, int64_t axis) {
  std::vector<const Node*> passed;
  std::map<const Value*, std::size_t> selecting_uses;
  const auto reach = [&](const Value* value) {
    if (++selecting_uses[value] == value->uses.size() && !value->is_output() &&
        value->producer != nullptr && passed.size() < kMaxPassed &&
        !row_inputs(*value->producer, axis).empty()) {
      passed.push_back(value->producer);
    }
  };
  reach(selection.inputs[0]);
  for (std::size_t next = 0; next < passed.size();) {
    const Node& node = *passed[next++];
    for (const std::size_t i : row_inputs(node, axis)) reach(node.inputs[i]);
  }
  return passed;
}

/// What `selection` takes, but of `x`, and with all the axes kept.
Value* select_from(Patch& patch, const Node& selection, Value* x, int64_t axis) {
  const std::vector<Value*>& in = selection.inputs;
  if (selection.as<ops::Gather>()) {
    return patch.add(ops::Gather(axis), {x, patch.integers(to_integers(in[1]->data))});
  }
  return patch.add(selection.op, {x, in[1], in[2], patch.integers({axis}), in[4]});
}

}  // namespace

bool hoist_selection(Graph& graph, Node& node) {
  const std::optional<int64_t> axis = selected_axis(node);
  if (!axis) return false;
  const std::vector<const Node*> passed = passed_by(node, *axis);
  const auto is_linear = [](const Node* each) { return each->as<ops::Linear>() != nullptr; };
  if (std::ranges::none_of(passed, is_linear)) return false;

  Patch patch(graph, node);
  std::map<const Value*, Value*> selected;
  for (const Node* wide : std::views::reverse(passed)) {
    std::vector<Value*> inputs = wide->inputs;
    for (const std::size_t i : row_inputs(*wide, *axis)) {
      Value*& part = selected[inputs[i]];
      if (part == nullptr) part = select_from(patch, node, inputs[i], *axis);
      inputs[i] = part;
    }
    selected[wide->outputs[0]] = Patch(graph, node, wide).add(wide->op, inputs);
  }
  Value* result = selected[node.inputs[0]];
  if (node.as<ops::Gather>()) result = patch.add(ops::Squeeze(), {result, patch.integers({*axis})});
  return patch.apply(result);
}

}  // namespace ferrule::passes
