#include "passes/polynomial.h"

#include <algorithm>
#include <cmath>

#include "passes/match.h"

namespace ferrule::passes {
namespace {

/// GELU's argument, the longest that is looked for, is five operators deep.
constexpr int kMaxDepth = 6;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (i + j < product.size()) {
        product[i + j] += a[i] * b[j];
      } else if (a[i] * b[j] != 0) {
        return std::nullopt;
      }
    }
  }
  return product;
}

// NOLINTNEXTLINE(misc-no-recursion): kMaxDepth bounds it.
std::optional<Cubic> expand(const Value* value, const Value* x, int depth) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = scalar_beside(value, x)) return Cubic{*number};
  const Node* node = made_by<ops::Elementwise>(value);
  if (node == nullptr || node->inputs.size() != 2 || depth == kMaxDepth) return std::nullopt;
  std::optional<Cubic> a = expand(node->inputs[0], x, depth + 1);
  const std::optional<Cubic> b = a ? expand(node->inputs[1], x, depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (is(node, Function::Add)) {
    std::ranges::transform(*a, *b, a->begin(), std::plus());
    return a;
  }
  if (is(node, Function::Mul)) return multiply(*a, *b);
  const double number = scalar(node->inputs[1]).value_or(0);
  if (is(node, Function::Div) && number != 0) return multiply(*a, {1 / number});
  if (is(node, Function::Pow) && number == 3 && node->inputs[0] == x) return Cubic{0, 0, 0, 1};
  return std::nullopt;
}

}  // namespace

bool is_about(double written, double exact) {
  return std::abs(written - exact) <= 3e-6 * std::abs(exact);
}

bool is_polynomial(const Value* value, const Value* x, std::span<const Cubic> expected) {
  const std::optional<Cubic> found = value != nullptr ? expand(value, x, 0) : std::nullopt;
  return found && std::ranges::any_of(expected, [&](const Cubic& one) {
           return std::ranges::equal(*found, one, is_about);
         });
}

}  // namespace ferrule::passes
