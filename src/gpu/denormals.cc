#include "gpu/denormals.h"

#include <algorithm>
#include <cmath>

#include "ops/binary.h"
#include "ops/fused.h"
#include "ops/softmax.h"
#include "ops/unary.h"

namespace ferrule::gpu {
namespace {

bool is_denormal(float x) { return std::fpclassify(x) == FP_SUBNORMAL; }

template <class T>
bool has_kind(const Node& node, typename T::Kind kind) {
  return node.as<T>() != nullptr && node.as<T>()->kind == kind;
}

bool has_activation(const Node& node, Activation::Kind kind) {
  return node.as<ops::Activate>() != nullptr && node.as<ops::Activate>()->activation.kind == kind;
}

/// Whether an input's element may come out as it is.
bool passes_on(const Node& node) {
  return has_kind<ops::Binary>(node, ops::Binary::Kind::Add) ||
         has_kind<ops::Binary>(node, ops::Binary::Kind::Sub) ||
         has_kind<ops::Unary>(node, ops::Unary::Kind::Abs) ||
         has_activation(node, Activation::Kind::Clip) || node.as<ops::Clip>() != nullptr ||
         node.as<ops::Variadic>() != nullptr || node.as<ops::Where>() != nullptr ||
         node.as<ViewOp>() != nullptr;
}

/// It looks at no more than `steps` values, since a guard lies near what it guards.
bool holds_guard(const Value* value, int& steps) {
  if (value == nullptr || value->type != DataType::Float32 || steps-- <= 0) return false;
  if (value->is_constant()) {
    return value->data.size() > 0 && std::ranges::all_of(value->data.data<float>(), is_denormal);
  }
  const Node* node = value->producer;
  if (node == nullptr || !passes_on(*node)) return false;
  if (const auto* clip = node->as<ops::Activate>()) {
    if (is_denormal(clip->activation.alpha) || is_denormal(clip->activation.beta)) return true;
  }
  // Guards are usually the last operands.
  return std::any_of(node->inputs.rbegin(), node->inputs.rend(),
                     [&](const Value* input) { return holds_guard(input, steps); });
}

bool is_guarded(const Value* value) {
  int steps = 8;
  return holds_guard(value, steps);
}

bool is_log(const Node& node) { return has_kind<ops::Unary>(node, ops::Unary::Kind::Log); }

bool makes_probabilities(const Node* node) {
  return node != nullptr && (node->as<ops::Softmax>() != nullptr ||
                             has_kind<ops::Unary>(*node, ops::Unary::Kind::Exp) ||
                             has_kind<ops::Unary>(*node, ops::Unary::Kind::Sigmoid) ||
                             has_activation(*node, Activation::Kind::Sigmoid));
}

}  // namespace

bool needs_denormals(const Node& node) {
  if (is_log(node) && makes_probabilities(node.inputs[0]->producer)) return true;
  if (makes_probabilities(&node)) {
    return std::ranges::any_of(node.outputs[0]->uses,
                               [](const Use& use) { return is_log(*use.node); });
  }
  if (passes_on(node)) return is_guarded(node.outputs[0]);
  const bool is_elementwise = node.as<ops::Unary>() != nullptr ||
                              node.as<ops::Binary>() != nullptr ||
                              node.as<ops::Compare>() != nullptr;
  return is_elementwise && std::ranges::any_of(node.inputs, is_guarded);
}

}  // namespace ferrule::gpu
