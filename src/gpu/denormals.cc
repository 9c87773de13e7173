#include "gpu/denormals.h"

#include <algorithm>

#include "ops/binary.h"
#include "ops/fused.h"
#include "ops/guards.h"
#include "ops/softmax.h"
#include "ops/unary.h"

namespace ferrule::gpu {
namespace {

bool is_unary(const Node& node, ops::Unary::Kind kind) {
  return node.as<ops::Unary>() != nullptr && node.as<ops::Unary>()->kind == kind;
}

bool is_log(const Node& node) { return is_unary(node, ops::Unary::Kind::Log); }

bool makes_probabilities(const Node* node) {
  if (node == nullptr) return false;
  const auto* activate = node->as<ops::Activate>();
  return node->as<ops::Softmax>() != nullptr || is_unary(*node, ops::Unary::Kind::Exp) ||
         is_unary(*node, ops::Unary::Kind::Sigmoid) ||
         (activate != nullptr && activate->activation.kind == Activation::Kind::Sigmoid);
}

}  // namespace

bool needs_denormals(const Node& node) {
  if (is_log(node) && makes_probabilities(node.inputs[0]->producer)) return true;
  if (makes_probabilities(&node)) {
    return std::ranges::any_of(node.outputs[0]->uses,
                               [](const Use& use) { return is_log(*use.node); });
  }
  if (ops::passes_guards_on(node)) return ops::holds_guard(node.outputs[0]);
  const bool is_elementwise = node.as<ops::Unary>() != nullptr ||
                              node.as<ops::Binary>() != nullptr ||
                              node.as<ops::Compare>() != nullptr;
  return is_elementwise && std::ranges::any_of(node.inputs, ops::holds_guard);
}

}  // namespace ferrule::gpu
