#include "ops/guards.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/elementwise/elementwise.h"
#include "ops/reductions/softmax.h"

namespace ferrule::ops {
namespace {

/// Whether an input's element may come out of the node as it is.
bool passes_guards_on(const Node& node) {
  using enum Function;
  constexpr std::array kPassing = {Abs, Add, Clamp, Clip, Max, Min, Sub, Where};
  const auto* op = node.as<Elementwise>();
  return op != nullptr ? std::ranges::count(kPassing, op->operation.function) > 0
                       : node.as<Mean>() != nullptr || node.as<ViewOp>() != nullptr;
}

bool makes_probabilities(const Node* node) {
  return is(node, Function::Exp) || is(node, Function::Sigmoid) ||
         (node != nullptr && node->as<Softmax>() != nullptr);
}

/// It looks at no more than `steps` values, since a guard lies near what it guards.
bool finds_guard(const Value* value, int& steps) {
  if (value == nullptr || value->type != DataType::Float32 || steps-- <= 0) return false;
  if (value->is_constant()) {
    return value->data.size() > 0 && std::ranges::all_of(value->data.data<float>(), is_denormal);
  }
  const Node* node = value->producer;
  if (node == nullptr || !passes_guards_on(*node)) return false;
  if (const std::optional<Activation> clamp = activation_of(node)) {
    if (is_denormal(clamp->alpha) || is_denormal(clamp->beta)) return true;
  }
  // Guards are usually the last operands.
  return std::any_of(node->inputs.rbegin(), node->inputs.rend(),
                     [&](const Value* input) { return finds_guard(input, steps); });
}

}  // namespace

bool is_denormal(float x) { return std::fpclassify(x) == FP_SUBNORMAL; }

bool holds_guard(const Value* value) {
  int steps = 8;
  return finds_guard(value, steps);
}

bool needs_denormals(const Node& node) {
  if (is(&node, Function::Log) && makes_probabilities(node.inputs[0]->producer)) return true;
  if (makes_probabilities(&node)) {
    return std::ranges::any_of(node.outputs[0]->uses,
                               [](const Use& use) { return is(use.node, Function::Log); });
  }
  if (passes_guards_on(node)) return holds_guard(node.outputs[0]);
  return node.as<Elementwise>() != nullptr && std::ranges::any_of(node.inputs, holds_guard);
}

bool are_round(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float x) { return std::trunc(x * 256) == x * 256; });
}

}  // namespace ferrule::ops
