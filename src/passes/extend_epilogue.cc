#include "passes/extend_epilogue.h"

#include <memory>
#include <utility>

#include "ops/guards.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Epilogue;
using ops::FusedConv;
using ops::Linear;

constexpr std::size_t kResidualInput = 3;

/// The FusedConv or Linear that makes `value` for one reader alone.
const Node* product_behind(Value* value) {
  const Node* conv = made_by<FusedConv>(exclusive(value));
  return conv != nullptr ? conv : made_by<Linear>(exclusive(value));
}

bool take_activation(Graph& graph, Node& node, const Activation& activation) {
  const Node* product = product_behind(node.inputs[0]);
  const OpPtr extended = product != nullptr ? followed_by(*product, activation) : nullptr;
  if (!extended) return false;
  Patch patch(graph, node, product);
  return patch.apply(patch.add(extended, product->inputs));
}

bool takes_as_residual(const Node& product, const Value* addend) {
  const Value* result = product.outputs[0];
  if (product.inputs[kResidualInput] != nullptr) return false;
  return fits_as_residual(product.as<FusedConv>() != nullptr, result, addend);
}

bool take_residual(Graph& graph, Node& add, std::size_t side) {
  const Node* product = product_behind(add.inputs[side]);
  Value* addend = add.inputs[1 - side];
  if (product == nullptr || !takes_as_residual(*product, addend)) return false;
  std::vector<Value*> inputs = product->inputs;
  inputs[kResidualInput] = addend;
  Patch patch(graph, add, product);
  return patch.apply(patch.add(product->op, inputs));
}

}  // namespace

OpPtr followed_by(const Node& product, const Activation& activation) {
  const auto* conv = product.as<FusedConv>();
  const auto* linear = product.as<Linear>();
  if (conv == nullptr && linear == nullptr) return nullptr;
  if (ops::is_denormal(activation.alpha) || ops::is_denormal(activation.beta)) return nullptr;
  Epilogue epilogue = conv != nullptr ? conv->epilogue : linear->epilogue;
  Activation& last = product.inputs[kResidualInput] != nullptr ? epilogue.after : epilogue.before;
  if (std::exchange(last, activation) != Activation{}) return nullptr;
  if (conv != nullptr) return std::make_shared<FusedConv>(conv->conv, epilogue);
  return std::make_shared<Linear>(linear->with(epilogue));
}

bool extend_epilogue(Graph& graph, Node& node) {
  if (const auto activation = activation_of(&node))
    return take_activation(graph, node, *activation);
  return is(&node, Function::Add) &&
         (take_residual(graph, node, 0) || take_residual(graph, node, 1));
}

}  // namespace ferrule::passes
