#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/elementwise/cast.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/polynomial.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Activation kRelu6{Function::Clamp, 0, 6};
constexpr Activation kHardSigmoid{Function::HardSigmoid, 1.0F / 6, 0.5F};
constexpr Activation kHardSwish{Function::HardSwish, 1.0F / 6, 0.5F};

/// The arguments of erf and of tanh in the two forms of GELU: exact, and then as they come out of
/// constants that were once rounded to float16.
constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr auto kErfArguments =
    std::to_array<Cubic>({{0, 1 / std::numbers::sqrt2}, {0, 1 / 1.4140625}, {0, 0.70703125}});
constexpr auto kTanhArguments =
    std::to_array<Cubic>({{0, kRootOfTwoOverPi, 0, kRootOfTwoOverPi * 0.044715},
                          {0, 0.79785156, 0, 0.79785156 * 0.04470825}});

std::optional<Activation> from_clip(const Node& clip) {
  const auto low = clip.inputs[1] != nullptr ? scalar(clip.inputs[1]) : -kInfinity;
  const auto high = clip.inputs[2] != nullptr ? scalar(clip.inputs[2]) : kInfinity;
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return Activation{Function::Clamp, static_cast<float>(std::min(*low, *high)),
                    static_cast<float>(*high)};
}

/// A tree of multiplications, flattened.
struct Product {
  double coefficient = 1;
  std::vector<Value*> factors;
};

Product flatten(Value* root) {
  constexpr int kMaxMultiplications = 3;
  Product product;
  std::vector<Value*> pending{root};
  for (int opened = 0; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    const Value* inner = value == root || exclusive(value) ? value : nullptr;
    if (opened == kMaxMultiplications) inner = nullptr;
    if (const auto scaled = as_scaled(inner)) {
      product.coefficient *= scaled->number;
      pending.push_back(scaled->value);
    } else if (const Node* mul = made_by(inner, Function::Mul)) {
      pending.insert(pending.end(), mul->inputs.begin(), mul->inputs.end());
    } else {
      product.factors.push_back(value);
      continue;
    }
    ++opened;
  }
  return product;
}

/// The x of `activation(x)`.
Value* argument_of(const Value* value, const Activation& activation) {
  return value != nullptr && activation_of(value->producer) == activation ? input(value->producer)
                                                                          : nullptr;
}

/// The x of `coefficient * gate`, where that is `relu6(x + 3) / 6`.
Value* hard_sigmoid_argument(const Value* gate, double coefficient) {
  const auto shifted = as_shifted(argument_of(gate, kRelu6));
  return shifted && shifted->number == 3 && is_about(coefficient, 1.0 / 6) ? shifted->value
                                                                           : nullptr;
}

bool is_moderate(double slope) { return slope >= 0.01 && slope <= 100; }

/// The activation that `coefficient * x * gate` is.
std::optional<Activation> from_gate(const Value* x, Value* gate, double coefficient) {
  if (exclusive(gate) == nullptr) return std::nullopt;
  if (hard_sigmoid_argument(gate, coefficient) == x) return kHardSwish;
  if (const auto inner = activation_of(gate->producer); inner && coefficient == 1) {
    const Value* argument = input(gate->producer);
    if (inner->function == Function::HardSigmoid && argument == x) {
      return Activation{Function::HardSwish, inner->alpha, inner->beta};
    }
    const auto scaled = argument == x ? WithScalar{nullptr, 1} : as_scaled(argument);
    if (inner->function == Function::Sigmoid && scaled && (argument == x || scaled->value == x) &&
        is_moderate(scaled->number)) {
      return Activation{Function::Swish, static_cast<float>(scaled->number)};
    }
  }
  const auto shifted = as_shifted(gate);
  if (shifted && shifted->number == 1 && coefficient == 0.5) {
    if (is_polynomial(input(made_by(shifted->value, Function::Erf)), x, kErfArguments)) {
      return Activation{Function::Gelu};
    }
    if (is_polynomial(argument_of(shifted->value, {Function::Tanh}), x, kTanhArguments)) {
      return Activation{Function::GeluTanh};
    }
  }
  return std::nullopt;
}

}  // namespace

bool fuse_activation(Graph& graph, Node& node) {
  if (node.outputs[0]->type != DataType::Float32) return false;
  const auto become = [&](const std::optional<Activation>& activation, Value* x) {
    Patch patch(graph, node);
    return activation && x != nullptr && patch.apply(patch.add(ops::Elementwise(*activation), {x}));
  };
  if (is(&node, Function::Clip)) return become(from_clip(node), node.inputs[0]);
  if (!is(&node, Function::Mul) && !is(&node, Function::Div)) return false;

  const auto [coefficient, factors] = flatten(node.outputs[0]);
  if (factors.size() == 1) {
    return become(kHardSigmoid, hard_sigmoid_argument(factors[0], coefficient));
  }
  return factors.size() == 2 &&
         (become(from_gate(factors[0], factors[1], coefficient), factors[0]) ||
          become(from_gate(factors[1], factors[0], coefficient), factors[1]));
}

}  // namespace ferrule::passes
