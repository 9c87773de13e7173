// A nearest-neighbour Resize only repeats pixels, and a 1×1 convolution treats each pixel alike:
//
//   conv(Resize(a))            = Resize(conv(a))
//   conv(Concat(Resize(a), b)) = activation(conv_b(b) + bias + Resize(conv_a(a)))
//
// On a GPU that second Resize would be one more launch. There conv_b is a Linear, whose residual
// broadcasts over each block of repeated pixels.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/evaluate.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "ops/rules.h"
#include "ops/windows/resize.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::FusedConv;
using ops::Resize;

/// To write a resized value and read it back takes about as long as this many multiplications.
constexpr double kCostPerResized = 16;

/// Each reader of a Concat looks at all the others, so a crowd of them is left alone.
constexpr std::size_t kMaxReaders = 8;

bool has_scales(const Node& resize) {
  const Value* scales = resize.inputs[2];
  return scales != nullptr && (!scales->is_constant() || scales->data.size() > 0);
}

/// How many times as long each axis becomes, if that is the same in every run.
std::optional<std::vector<double>> scales_of(const Node& resize) {
  const Resize::Options& options = resize.as<Resize>()->options;
  const Dims& from = resize.inputs[0]->dims();
  const Dims& to = resize.outputs[0]->dims();
  std::vector<double> scales(from.size(), 1);
  if (has_scales(resize)) {
    if (!is_float_constant(resize.inputs[2])) return std::nullopt;
    const auto given = resize.inputs[2]->data.data<float>();
    const AxisOrder axes = options.axes.empty() ? row_major(from.size())
                                                : ops::resolve_axes(options.axes, from.size());
    if (given.size() != axes.size()) return std::nullopt;
    for (std::size_t i = 0; i < axes.size(); ++i) scales[axes[i]] = given[i];
    return scales;
  }
  if (options.aspect_ratio != Resize::AspectRatio::Stretch || from[0] != to[0]) return std::nullopt;
  for (std::size_t axis = 1; axis < from.size(); ++axis) {
    if (!from[axis].is_constant() || !to[axis].is_constant() || from[axis] == 0) return {};
    scales[axis] = static_cast<double>(to[axis].value()) / static_cast<double>(from[axis].value());
  }
  return scales;
}

/// The multiplications that a 1×1 convolution saves for each value it makes, if it reads the
/// picture that `value` is an enlargement of. None are saved unless that only repeats pixels.
double saving(const Value* value) {
  const Node* resize = made_by<Resize>(value);
  if (resize == nullptr || !value->shape || !resize->inputs[0]->shape) return 0;
  const Resize::Options& options = resize->as<Resize>()->options;
  if (options.mode != Resize::Mode::Nearest ||
      options.coordinates == Resize::Coordinates::TfCropAndResize) {
    return 0;
  }
  const Dim channels = value->dims()[1];
  const auto scales = scales_of(*resize);
  if (!channels.is_constant() || !scales || (*scales)[0] != 1 || (*scales)[1] != 1) return 0;
  const double growth = std::accumulate(scales->begin(), scales->end(), 1.0, std::multiplies());
  return growth > 1 ? static_cast<double>(channels.value()) * (1 - (1 / growth)) : 0;
}

/// `x`, which has other channels than the input of `resize`, enlarged in the same way.
Value* resized_like(Patch& patch, const Node& resize, Value* x) {
  if (has_scales(resize)) {
    return patch.add(resize.op, {x, nullptr, resize.inputs[2], resize.inputs[3]});
  }
  Resize::Options options = resize.as<Resize>()->options;
  options.axes.clear();
  Shape sizes;
  for (std::size_t axis = 2; axis < x->rank(); ++axis) {
    options.axes.push_back(static_cast<int64_t>(axis));
    sizes.push_back(resize.outputs[0]->dims()[axis].value());
  }
  return patch.add(Resize(options), {x, nullptr, nullptr, patch.integers(sizes)});
}

/// The Concat of known numbers of channels that makes `value` for 1×1 convolutions alone.
const Node* concat_behind(const Value* value) {
  const Node* concat = made_by<ops::Concat>(value);
  if (concat == nullptr || value->is_output() || value->uses.size() > kMaxReaders) return nullptr;
  const auto is_convolved = [](const Use& use) {
    return use.input == 0 && is_pointwise(*use.node);
  };
  const auto has_channels = [](const Value* part) {
    return part->shape && differs(part->dims()[1], 0);
  };
  const bool fits = concat->inputs.size() > 1 &&
                    resolve_axis(concat->as<ops::Concat>()->axis, value->rank()) == 1 &&
                    std::ranges::all_of(value->uses, is_convolved) &&
                    std::ranges::all_of(concat->inputs, has_channels);
  return fits ? concat : nullptr;
}

/// [height, rows, width, columns], if a nearest-neighbour Resize turns each pixel of a picture of
/// known size into a block of so many rows and columns.
std::optional<Shape> blocks_of(const Node& resize) {
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  constexpr double kLargestBlock = 8;
  const Resize::Options& options = resize.as<Resize>()->options;
  const bool is_centred =
      options.coordinates == HalfPixel || options.coordinates == PytorchHalfPixel;
  const bool rounds = options.rounding == RoundPreferFloor || options.rounding == RoundPreferCeil;
  const bool repeats =
      is_centred ? rounds : options.coordinates == Asymmetric && options.rounding == Floor;
  const Dims& from = resize.inputs[0]->dims();
  const auto scales = scales_of(resize);
  if (!repeats || !scales || from.size() != 4) return std::nullopt;
  Shape blocks;
  for (const std::size_t axis : {2, 3}) {
    const double scale = (*scales)[axis];
    if (!differs(from[axis], 0) || scale > kLargestBlock || scale != std::floor(scale)) return {};
    blocks.insert(blocks.end(), {from[axis].value(), static_cast<int64_t>(scale)});
  }
  return blocks;
}

/// What `node` gives with these weights for `x`, and with each pixel of `small` added to a block.
Value* add_by_blocks(Patch& patch, const Node& node, const Shape& blocks, Value* x,
                     const Tensor& weights, Value* small) {
  const auto in_blocks = [&](Value* picture, int64_t rows, int64_t columns) {
    const Shape shape = {0, blocks[0], rows, blocks[2], columns, picture->dims()[1].value()};
    return patch.add(ops::Reshape(),
                     {patch.add(ops::Transpose({0, 2, 3, 1}), {picture}), patch.integers(shape)});
  };
  const int64_t outputs = weights.shape()[0];
  Value* sum = patch.add(ops::Linear(true, {.after = node.as<FusedConv>()->epilogue.before}),
                         {in_blocks(x, blocks[1], blocks[3]),
                          patch.constant(weights.reshaped({outputs, weights.shape()[1]})),
                          node.inputs[2], in_blocks(small, 1, 1)});
  const Shape pixels = {0, blocks[0] * blocks[1], blocks[2] * blocks[3], outputs};
  return patch.add(ops::Transpose({0, 3, 1, 2}),
                   {patch.add(ops::Reshape(), {sum, patch.integers(pixels)})});
}

// These two give the result of `node` short of its residual, or null if nothing would be saved.

Value* from_resize(Patch& patch, const Node& node) {
  if (saving(node.inputs[0]) < kCostPerResized) return nullptr;
  const Node& resize = *node.inputs[0]->producer;
  const FusedConv& fused = *node.as<FusedConv>();
  Value* small = patch.add(FusedConv(fused.conv, {.before = fused.epilogue.before}),
                           {resize.inputs[0], node.inputs[1], node.inputs[2]});
  return resized_like(patch, resize, small);
}

Value* from_concat(Patch& patch, const Node& node, const Node& concat, Budget& budget,
                   Target target) {
  std::vector<Value*> parts = concat.inputs;
  const auto best = std::ranges::max_element(parts, {}, saving);
  if (saving(*best) < kCostPerResized) return nullptr;
  const Node& resize = *(*best)->producer;
  const std::optional<Shape> blocks = blocks_of(resize);
  // Each further reader would add a launch.
  const bool suits_gpus = blocks && exclusive(node.inputs[0]) != nullptr;
  if ((target == Target::Gpu && !suits_gpus) || !budget.copy(*node.inputs[1])) return nullptr;

  // The weights of the channels ahead of that part, in it, and behind it.
  Shape widths(3);
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    widths[(part >= best ? 1 : 0) + (part > best ? 1 : 0)] += (*part)->dims()[1].value();
  }
  const std::vector<Tensor> weights =
      evaluate(ops::Split(1), {node.inputs[1]->data, Tensor::from({3}, widths)}, 3);
  parts.erase(best);

  const FusedConv& fused = *node.as<FusedConv>();
  Value* small =
      patch.add(FusedConv(fused.conv, {}), {resize.inputs[0], patch.constant(weights[1])});
  Value* enlarged = target == Target::Cpu ? resized_like(patch, resize, small) : nullptr;
  Value* rest = parts.size() == 1 ? parts[0] : patch.add(concat.op, parts);
  const Tensor rest_weights = evaluate(ops::Concat(1), {weights[0], weights[2]})[0];
  if (enlarged == nullptr) return add_by_blocks(patch, node, *blocks, rest, rest_weights, small);
  return patch.add(FusedConv(fused.conv, {.after = fused.epilogue.before}),
                   {rest, patch.constant(rest_weights), node.inputs[2], enlarged});
}

}  // namespace

bool delay_upsampling(Graph& graph, Node& node, Budget& budget, Target target) {
  if (!is_pointwise(node) || (target == Target::Gpu && node.inputs[3] != nullptr)) return false;
  Patch patch(graph, node);
  const Node* concat = concat_behind(node.inputs[0]);
  Value* result = concat != nullptr ? from_concat(patch, node, *concat, budget, target)
                                    : from_resize(patch, node);
  if (result == nullptr) return false;
  if (Value* residual = node.inputs[3]) {
    result = patch.add(ops::Elementwise(Function::Add), {result, residual});
    const Activation after = node.as<FusedConv>()->epilogue.after;
    if (after != Activation{}) result = patch.add(ops::Elementwise(after), {result});
  }
  return patch.apply(result);
}

}  // namespace ferrule::passes
