#include "ops/elementwise/cast.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// If `value` is `of` reduced in this way along one axis, which stays with size 1: that axis.
std::optional<std::size_t> only_reduced_axis(const Value* value, ops::Reduce::Kind kind,
                                             const Value* of) {
  const Node* node = made_by<ops::Reduce>(value, kind);
  if (node == nullptr || input(node) != of || !of->shape) return std::nullopt;
  const auto* op = node->as<ops::Reduce>();
  const auto axes = op->axes(std::vector<const Fact*>{of, input(node, 1)});
  return op->keep_dims && axes && axes->size() == 1 ? std::optional(axes->front()) : std::nullopt;
}

}  // namespace

// powers / sum(powers) or lowered - log(sum(powers)), for powers = exp(lowered) and
// lowered = x - max(x).
bool fuse_softmax(Graph& graph, Node& node) {
  using ops::Elementwise;
  const bool is_log = is(&node, Function::Sub);
  if (!is_log && !is(&node, Function::Div)) return false;
  const Value* sum = is_log ? input(made_by(node.inputs[1], Function::Log)) : node.inputs[1];
  const Value* powers = input(made_by<ops::Reduce>(sum));
  const Value* lowered = input(made_by(powers, Function::Exp));
  const Node* difference = made_by(lowered, Function::Sub);
  if (difference == nullptr || node.inputs[0] != (is_log ? lowered : powers)) return false;

  Value* x = input(difference);
  const auto axis = only_reduced_axis(input(difference, 1), ops::Reduce::Kind::Max, x);
  if (!axis || axis != only_reduced_axis(sum, ops::Reduce::Kind::Sum, powers)) return false;
  const int64_t from_end = static_cast<int64_t>(*axis) - std::ssize(x->dims());
  Patch patch(graph, node);
  return patch.apply(is_log ? patch.add(ops::LogSoftmax(from_end), {x})
                            : patch.add(ops::Softmax(from_end), {x}));
}

}  // namespace ferrule::passes
