#include "ops/guards.h"

#include <algorithm>
#include <cmath>

#include "ops/binary.h"
#include "ops/fused.h"
#include "ops/unary.h"

namespace ferrule::ops {
namespace {

/// It looks at no more than `steps` values, since a guard lies near what it guards.
bool finds_guard(const Value* value, int& steps) {
  if (value == nullptr || value->type != DataType::Float32 || steps-- <= 0) return false;
  if (value->is_constant()) {
    return value->data.size() > 0 && std::ranges::all_of(value->data.data<float>(), is_denormal);
  }
  const Node* node = value->producer;
  if (node == nullptr || !passes_guards_on(*node)) return false;
  if (const auto* clip = node->as<Activate>()) {
    if (is_denormal(clip->activation.alpha) || is_denormal(clip->activation.beta)) return true;
  }
  // Guards are usually the last operands.
  return std::any_of(node->inputs.rbegin(), node->inputs.rend(),
                     [&](const Value* input) { return finds_guard(input, steps); });
}

}  // namespace

bool is_denormal(float x) { return std::fpclassify(x) == FP_SUBNORMAL; }

bool passes_guards_on(const Node& node) {
  if (const auto* op = node.as<Binary>()) {
    return op->kind == Binary::Kind::Add || op->kind == Binary::Kind::Sub;
  }
  if (const auto* op = node.as<Unary>()) return op->kind == Unary::Kind::Abs;
  if (const auto* op = node.as<Activate>()) return op->activation.kind == Activation::Kind::Clip;
  return node.as<Clip>() != nullptr || node.as<Variadic>() != nullptr ||
         node.as<Where>() != nullptr || node.as<ViewOp>() != nullptr;
}

bool holds_guard(const Value* value) {
  int steps = 8;
  return finds_guard(value, steps);
}

bool are_round(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float x) { return std::trunc(x * 256) == x * 256; });
}

}  // namespace ferrule::ops
