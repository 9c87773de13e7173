#include <algorithm>

#include "ops/elementwise/cast.h"
#include "ops/reductions/normalization.h"
#include "ops/reductions/reduce.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Elementwise;

/// The tuned kernel needs a scale for each position. Up to this many are made where there is none.
constexpr int64_t kLongestOnes = 1 << 16;

/// The mean of `of` over all its axes from `axis` on, which stay as axes of size 1.
struct Mean {
  Value* of = nullptr;
  std::size_t axis = 0;
};

Mean as_mean(const Value* value) {
  const Node* node = made_by<ops::Reduce>(value, ops::Reduce::Kind::Mean);
  if (node == nullptr || !node->as<ops::Reduce>()->keep_dims || !input(node)->shape) return {};
  const auto axes =
      node->as<ops::Reduce>()->axes(std::vector<const Fact*>{input(node), input(node, 1)});
  if (!axes || axes->empty() || axes->front() + axes->size() != input(node)->rank()) return {};
  return {input(node), axes->front()};
}

/// If the one reader of `value` applies a constant that spans exactly the `normalized` axes, moves
/// `value` on to the result, and returns the constant in that shape.
Tensor take_constant(Value*& value, Function kind, const Shape& normalized) {
  const Node* user = value->only_user();
  const Value* constant = is(user, kind) ? other_operand(*user, value) : nullptr;
  if (!is_float_constant(constant) || constant->rank() > value->rank()) return {};
  Shape padded(std::max(constant->rank(), normalized.size()), 1);
  std::ranges::copy_backward(normalized, padded.end());
  if (constant->data.shape() != padded) return {};
  value = user->outputs[0];
  return constant->data.reshaped(normalized);
}

}  // namespace

// centred / sqrt(mean(centred * centred) + epsilon) * scale + bias, for centred = x - mean(x).
bool fuse_layer_norm(Graph& graph, Node& node) {
  if (!is(&node, Function::Div)) return false;
  const Value* centred = node.inputs[0];
  const Node* difference = made_by(centred, Function::Sub);
  const Mean mean = as_mean(input(difference, 1));
  if (mean.of == nullptr || mean.of != input(difference)) return false;

  const auto padded = as_shifted(input(made_by(node.inputs[1], Function::Sqrt)));
  if (!padded) return false;
  const Mean variance = as_mean(padded->value);
  const Node* square = made_by(variance.of, Function::Mul);
  if (input(square) != centred || input(square, 1) != centred || variance.axis != mean.axis) {
    return false;
  }

  Value* result = node.outputs[0];
  Tensor scale;
  Tensor bias;
  if (const auto normalized = to_shape(std::span(mean.of->dims()).subspan(mean.axis))) {
    scale = take_constant(result, Function::Mul, *normalized);
    bias = take_constant(result, Function::Add, *normalized);
    if (!scale && normalized->size() == 1 && normalized->front() <= kLongestOnes) {
      scale = Tensor::from(*normalized, std::vector<float>(normalized->front(), 1));
    }
  }
  Patch patch(graph, *result->producer, &node);
  const int64_t axis = static_cast<int64_t>(mean.axis) - std::ssize(mean.of->dims());
  return patch.apply(patch.add(ops::LayerNormalization(axis, static_cast<float>(padded->number)),
                               {mean.of, scale ? patch.constant(scale) : patch.constant(1),
                                bias ? patch.constant(bias) : nullptr}));
}

}  // namespace ferrule::passes
