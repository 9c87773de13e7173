#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "ops/guards.h"
#include "ops/products/fused.h"
#include "ops/reductions/normalization.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Where the output channels of a FusedConv, a ConvTranspose or a Linear are.
struct Channels {
  std::size_t count;
  std::size_t weight_axis;
  std::size_t axes_after;  ///< How many axes of the output follow theirs.
  std::size_t least_rank;  ///< Of the output.
};

/// Whether it is a product whose result is still as its constant weights and bias make it.
bool is_bare_product(const Node& node) {
  if (const auto* transposed = node.as<ops::ConvTranspose>()) {
    return transposed->groups == 1 && is_float_constant(node.inputs[1]) &&
           (node.inputs[2] == nullptr || is_float_constant(node.inputs[2]));
  }
  const auto* conv = node.as<ops::FusedConv>();
  const auto* linear = node.as<ops::Linear>();
  if ((conv == nullptr && linear == nullptr) || node.inputs[3] != nullptr) return false;
  return (conv != nullptr ? conv->epilogue : linear->epilogue).before == Activation{};
}

std::optional<Channels> channels_of(const Node* node) {
  if (node == nullptr || !is_bare_product(*node)) return std::nullopt;
  const auto* linear = node->as<ops::Linear>();
  const Tensor& weights = node->inputs[1]->data;
  const Value* output = node->outputs[0];
  const bool is_packed = linear != nullptr && linear->packing;
  const Shape shape =
      is_packed ? Shape{linear->packing->columns, linear->packing->depth} : weights.shape();
  const std::size_t rank = shape.size();
  if (weights.size() == 0 || rank < 2) return std::nullopt;
  const bool outputs_lead =
      linear != nullptr ? linear->transposed : node->as<ops::FusedConv>() != nullptr;
  const std::size_t axis = outputs_lead ? 0 : 1;
  const auto count = static_cast<std::size_t>(shape[axis]);
  if (node->inputs[2] != nullptr && node->inputs[2]->data.shape() != Shape{shape[axis]}) {
    return std::nullopt;
  }
  if (linear == nullptr) return Channels{count, axis, rank - 2, rank};
  return Channels{count, axis, 0, output->shape ? output->rank() : 1};
}

/// `x * scale + shift`, per channel.
struct Affine {
  explicit Affine(std::size_t channels) : scale(channels, 1), shift(channels, 0) {}

  /// Whether the shift is a guard, which a product would take as zero.
  bool guards() const {
    return std::ranges::all_of(shift,
                               [](double x) { return ops::is_denormal(static_cast<float>(x)); });
  }

  std::vector<double> scale;
  std::vector<double> shift;
};

bool is_per_channel(const Value* operand, const Channels& channels) {
  if (!is_float_constant(operand) || operand->rank() > channels.least_rank) return false;
  const Tensor& tensor = operand->data;
  return tensor.size() == 1 ||
         (tensor.size() == channels.count && operand->rank() > channels.axes_after &&
          tensor.shape().rbegin()[channels.axes_after] == static_cast<int64_t>(channels.count));
}

/// For a node that has the product as its operand number `side`.
std::optional<Affine> from_binary(const Node& node, std::size_t side, const Channels& channels) {
  const Function kind = node.as<ops::Elementwise>()->operation.function;
  const bool is_affine = kind == Function::Add || kind == Function::Mul ||
                         (side == 0 && (kind == Function::Sub || kind == Function::Div));
  const Value* operand = node.inputs[1 - side];
  if (!is_affine || !is_per_channel(operand, channels)) return std::nullopt;
  const auto numbers = operand->data.data<float>();
  Affine affine(channels.count);
  for (std::size_t c = 0; c < channels.count; ++c) {
    const double number = numbers[numbers.size() == 1 ? 0 : c];
    if (kind == Function::Add) affine.shift[c] = number;
    if (kind == Function::Sub) affine.shift[c] = -number;
    if (kind == Function::Mul) affine.scale[c] = number;
    if (kind == Function::Div) affine.scale[c] = 1 / number;
  }
  return affine;
}

std::optional<Affine> from_batch_norm(const Node& node, const Channels& channels) {
  const Value* x = node.inputs[0];
  const bool channels_second = x->shape && x->rank() == channels.axes_after + 2;
  const auto is_list = [&](const Value* value) {
    return is_float_constant(value) && value->data.size() == channels.count;
  };
  if (!channels_second || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_list)) {
    return std::nullopt;
  }
  const auto gamma = node.inputs[1]->data.data<float>();
  const auto beta = node.inputs[2]->data.data<float>();
  const auto mean = node.inputs[3]->data.data<float>();
  const auto variance = node.inputs[4]->data.data<float>();
  const double epsilon = node.as<ops::BatchNormalization>()->epsilon;
  Affine affine(channels.count);
  for (std::size_t c = 0; c < channels.count; ++c) {
    affine.scale[c] = gamma[c] / std::sqrt(variance[c] + epsilon);
    affine.shift[c] = beta[c] - (mean[c] * affine.scale[c]);
  }
  return affine;
}

/// None if a weight would not be finite: that would turn infinite results into NaN.
Tensor scaled_weights(const Tensor& weights, const std::vector<double>& scale, std::size_t axis) {
  Tensor result = returnable_tensor(DataType::Float32, weights.shape());
  const int64_t run = element_count(std::span(weights.shape()).subspan(axis + 1));
  const float* from = weights.data<float>().data();
  const std::span<float> all = result.data<float>();
  bool finite = true;
  for (auto to = all.begin(); to != all.end();) {
    for (const double factor : scale) {
      for (int64_t i = 0; i < run; ++i, ++to) {
        *to = static_cast<float>(*from++ * factor);
        finite &= std::isfinite(*to);
      }
    }
  }
  return finite ? result : Tensor();
}

/// Whether the weights give the same results with this scale in them. Round ones, which sum
/// exactly, keep that only under a power of two, and tiny ones would be taken as zero.
bool can_take(const Tensor& stored, const std::vector<double>& scale) {
  const auto is_one = [](double x) { return x == 1; };
  if (std::ranges::all_of(scale, is_one)) return true;
  if (stored.type() != DataType::Float32) return false;
  const std::span<const float> weights = stored.data<float>();
  const auto is_power_of_two = [](double x) {
    int exponent = 0;
    return std::abs(std::frexp(x, &exponent)) == 0.5;
  };
  if (ops::are_round(weights) && !std::ranges::all_of(scale, is_power_of_two)) return false;
  const double largest =
      std::abs(std::ranges::max(scale, {}, [](double x) { return std::abs(x); }));
  return std::ranges::any_of(weights, [&](float x) { return std::abs(x) * largest > 1e-30; });
}

bool fold(Patch patch, const Node& product, const Affine& affine, const Channels& channels,
          Budget& budget) {
  Value* weights = product.inputs[1];
  if (std::ranges::any_of(affine.scale, [](double scale) { return scale != 1; })) {
    if (weights->type != DataType::Float32 || !budget.copy(*weights)) return false;
    const Tensor scaled = scaled_weights(weights->data, affine.scale, channels.weight_axis);
    if (!scaled) return false;
    weights = patch.constant(scaled);
  }
  const Value* old_bias = product.inputs[2];
  Tensor bias = old_bias != nullptr ? old_bias->data.clone()
                                    : Tensor(DataType::Float32, {std::ssize(affine.shift)});
  const std::span<float> numbers = bias.data<float>();
  for (std::size_t c = 0; c < channels.count; ++c) {
    numbers[c] = static_cast<float>((numbers[c] * affine.scale[c]) + affine.shift[c]);
  }
  std::vector<Value*> inputs = product.inputs;
  inputs[1] = weights;
  inputs[2] = patch.constant(bias);
  return patch.apply(patch.add(product.op, inputs));
}

/// A BatchNormalization with nothing to fold into becomes a product and a sum, which then fuse with
/// the element-wise operators around them.
bool spell_batch_norm(Patch patch, const Node& node) {
  Value* x = node.inputs[0];
  if (x->type != DataType::Float32 || !x->shape || x->rank() < 2) return false;
  const Dim count = x->dims()[1];
  if (!count.is_constant() || count.value() == 0) return false;
  const std::optional<Affine> affine =
      from_batch_norm(node, {static_cast<std::size_t>(count.value()), 0, x->rank() - 2, x->rank()});
  const auto is_tame = [](double number) { return std::abs(number) < 1e30; };
  if (!affine || !std::ranges::all_of(affine->scale, is_tame)) return false;
  const auto per_channel = [&](const std::vector<double>& numbers) {
    Shape shape(x->rank() - 1, 1);
    shape[0] = count.value();
    return patch.constant(Tensor::from(shape, std::vector<float>(numbers.begin(), numbers.end())));
  };
  Value* scaled = patch.add(ops::Elementwise(Function::Mul), {x, per_channel(affine->scale)});
  return patch.apply(
      patch.add(ops::Elementwise(Function::Add), {scaled, per_channel(affine->shift)}));
}

}  // namespace

bool fold_affine(Graph& graph, Node& node, Budget& budget) {
  const bool is_binary = node.as<ops::Elementwise>() != nullptr && node.inputs.size() == 2;
  if (!is_binary && !node.as<ops::BatchNormalization>()) return false;
  const std::size_t side = is_binary && node.inputs[0]->is_constant() ? 1 : 0;
  const Node* product = made_by<Op>(exclusive(node.inputs[side]));
  const std::optional<Channels> channels = channels_of(product);
  if (channels) {
    const std::optional<Affine> affine =
        is_binary ? from_binary(node, side, *channels) : from_batch_norm(node, *channels);
    if (!affine || affine->guards()) return false;
    if (is_binary && !can_take(product->inputs[1]->data, affine->scale)) return false;
    if (fold(Patch(graph, node, product), *product, *affine, *channels, budget)) return true;
  }
  return !is_binary && spell_batch_norm(Patch(graph, node), node);
}

}  // namespace ferrule::passes
