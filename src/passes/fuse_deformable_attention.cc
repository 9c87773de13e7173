// ReduceSum(Concat(GridSample(picture, grid) for each level) * weights), where the batch and the
// heads share the first axis. Exporters get there by many different views, so the views are not
// matched but followed: what counts is where the elements of their source end up.
#include <algorithm>
#include <cmath>

#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "ops/windows/deformable_attention.h"
#include "ops/windows/grid_sample.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using Attention = ops::DeformableAttention;
using ops::GridSample;
using ops::Reshaping;

/// No exporter needs more between a source and a GridSample.
constexpr int kMaxViews = 12;

/// The sizes of all axes but the first, if they are positive constants. Otherwise empty.
Shape inner_shape(const Value* value) {
  if (value == nullptr || !value->shape || value->rank() == 0) return {};
  Shape shape = to_shape(std::span(value->dims()).subspan(1)).value_or(Shape{});
  return std::ranges::count(shape, 0) == 0 ? shape : Shape{};
}

Shape with_first(int64_t size, Shape inner) {
  inner.insert(inner.begin(), size);
  return inner;
}

Value* before_reshaping(Value* value) {
  while (Value* earlier = input(made_by<Reshaping>(value))) value = earlier;
  return value;
}

/// Whether a view that is no Reshaping leaves the first axis whole and in its place.
bool keeps_first_axis(const Node& node) {
  const std::size_t rank = node.inputs[0]->rank();
  if (const auto* transpose = node.as<ops::Transpose>()) return transpose->order(rank)[0] == 0;
  if (const auto* split = node.as<ops::Split>()) return resolve_axis(split->axis, rank) != 0;
  const Value* listed = node.as<ops::Slice>() != nullptr ? node.inputs[3] : nullptr;
  const auto axes = listed != nullptr ? listed->integers() : std::nullopt;
  return axes &&
         std::ranges::none_of(*axes, [&](int64_t axis) { return resolve_axis(axis, rank) == 0; });
}

/// Where the first item of a batch has its part of `value`, within a dense `source` that has the
/// batch as its first axis. None unless views that treat all items alike lead from one to the
/// other.
// NOLINTNEXTLINE(misc-no-recursion): it counts down.
std::optional<Strided> place_in(const Value* source, const Value* value, int views = kMaxViews) {
  const Shape inner = inner_shape(value);
  if (inner.empty()) return std::nullopt;
  if (value == source) return Strided::dense(with_first(1, inner));
  const Node* node = made_by<ViewOp>(value);
  const auto before = views > 0 ? place_in(source, input(node), views - 1) : std::nullopt;
  if (!before) return std::nullopt;
  if (node->as<Reshaping>()) {
    const int64_t count = element_count(before->shape);
    if (count % element_count(inner) != 0) return std::nullopt;
    return before->reshaped(with_first(count / element_count(inner), inner));
  }
  if (!keeps_first_axis(*node)) return std::nullopt;
  std::vector<Shape> shapes;
  for (const Value* output : node->outputs) {
    shapes.push_back(with_first(before->shape[0], inner_shape(output)));
    if (shapes.back().size() != before->rank()) return std::nullopt;
  }
  const std::vector<const Fact*> facts(node->inputs.begin(), node->inputs.end());
  const std::size_t index = std::ranges::find(node->outputs, value) - node->outputs.begin();
  return node->as<ViewOp>()->view(*before, facts, shapes, index);
}

/// A value, and where it should lie in its source.
using Part = std::pair<Value*, Strided>;

/// The value with `count` elements for each item of a batch that all the parts are such views of.
Value* source_of(const std::vector<Part>& parts, int64_t count) {
  Value* source = parts[0].first;
  const auto lies_right = [&](const Part& part) {
    const Strided& wanted = part.second;
    const std::optional<Strided> found = place_in(source, part.first);
    if (!found || found->shape != wanted.shape || found->offset != wanted.offset) return false;
    return std::ranges::all_of(row_major(wanted.rank()), [&](std::size_t axis) {
      return wanted.shape[axis] == 1 || found->strides[axis] == wanted.strides[axis];
    });
  };
  for (int views = 0; source != nullptr && views <= kMaxViews; ++views) {
    if (element_count(inner_shape(source)) == count && source->type == DataType::Float32 &&
        std::ranges::all_of(parts, lies_right)) {
      return source;
    }
    source = input(made_by<ViewOp>(source));
  }
  return nullptr;
}

/// The GridSamples whose points lie side by side in `samples`, which is [B, C, Q, P].
std::vector<const Node*> find_samplers(Value* samples) {
  const Shape whole = inner_shape(samples);
  const auto has_same_rows = [&](const Value* value) {
    const Shape inner = inner_shape(value);
    return inner.size() > 2 && inner[0] == whole[0] && inner[1] == whole[1];
  };
  std::vector<Value*> parts = {before_reshaping(samples)};
  if (const Node* concat = made_by<ops::Concat>(parts[0])) {
    if (!has_same_rows(parts[0]) ||
        resolve_axis(concat->as<ops::Concat>()->axis, parts[0]->rank()) != 3 ||
        element_count(inner_shape(parts[0])) != element_count(whole)) {
      return {};
    }
    parts = concat->inputs;
  }
  std::vector<const Node*> samplers;
  for (Value* part : parts) {
    const Node* node = made_by<GridSample>(before_reshaping(part));
    if (node == nullptr || !has_same_rows(node->outputs[0]) ||
        element_count(inner_shape(part)) != element_count(inner_shape(node->outputs[0]))) {
      return {};
    }
    const GridSample& op = *node->as<GridSample>();
    if (op.mode != GridSample::Mode::Linear || op.padding != GridSample::Padding::Zeros ||
        op.align_corners || inner_shape(node->inputs[0]).size() != 3) {
      return {};
    }
    samplers.push_back(node);
  }
  return samplers;
}

Value* reshaped(Patch& patch, Value* x, const Shape& inner) {
  if (inner_shape(x) == inner) return x;
  return patch.add(ops::Reshape(), {x, patch.integers(with_first(-1, inner))});
}

/// Takes the arithmetic that makes a grid into the operator's options and inputs, last step first.
class Locations {
 public:
  Locations(Value* grid, const Shape& inner) : grid_(grid), offsets_(grid), inner_(inner) {
    const Shape own = inner_shape(grid);
    // Some keep the levels and their points on axes of their own.
    const bool is_known = own.size() >= 4 && own.size() <= 5 && own[0] == inner[0] &&
                          own[1] == inner[1] && own.back() == 2;
    for (int steps = 0; is_known && steps < kMaxSteps && take_step(); ++steps) {
    }
  }

  void give(Patch& patch, Attention::Options& options, std::vector<Value*>& inputs) const {
    options.scale = static_cast<float>(scale_);
    options.origin_scale = static_cast<float>(origin_scale_);
    options.shift = static_cast<float>(shift_);
    inputs.push_back(reshaped(patch, offsets_, inner_));
    for (Value* operand : {origins_, factors_[0], factors_[1]}) {
      const bool stays = operand == nullptr || offsets_->rank() == 5;
      inputs.push_back(stays ? operand : reshaped(patch, operand, *joined_shape(operand)));
    }
  }

 private:
  static constexpr int kMaxSteps = 16;

  /// Numbers are multiplied out only where that cannot overflow or vanish.
  static bool is_moderate(double number) {
    return std::abs(number) > 1e-6 && std::abs(number) < 1e6;
  }

  /// The inner shape of an operand of six axes or fewer, with its levels and points on one.
  std::optional<Shape> joined_shape(const Value* operand) const {
    Dims dims = operand->dims();
    dims.insert(dims.begin(), 6 - dims.size(), 1);
    const std::optional<Shape> shape = to_shape(std::span(dims).subspan(1));
    const int64_t points = shape ? (*shape)[2] * (*shape)[3] : 0;
    if (!shape || (points != 1 && points != inner_[2])) return std::nullopt;
    return Shape{(*shape)[0], (*shape)[1], points, (*shape)[4]};
  }

  bool take_step() {
    const Node* node = offsets_->producer;
    if (node == nullptr || (offsets_ != grid_ && exclusive(offsets_) == nullptr)) return false;
    if (const auto scaled = as_scaled(offsets_)) {
      if (!is_moderate(scale_ * scaled->number)) return false;
      scale_ *= scaled->number;
      offsets_ = scaled->value;
      return true;
    }
    if (is(node, Function::Mul))
      return factors_[1] == nullptr &&
             take_operand(*node, factors_[factors_[0] != nullptr ? 1 : 0]);
    const bool adds = is(node, Function::Add);
    if ((!adds && !is(node, Function::Sub)) || factors_[0] != nullptr) return false;
    if (const auto number = scalar_beside(node->inputs[1], node->inputs[0])) {
      if (!is_moderate(*number)) return false;
      shift_ += scale_ * (adds ? *number : -*number);
      offsets_ = node->inputs[0];
      return true;
    }
    if (!adds || origins_ != nullptr) return false;
    origin_scale_ = scale_;
    return take_operand(*node, origins_);
  }

  /// Goes on with the operand that has the grid's shape, and keeps the other.
  bool take_operand(const Node& node, Value*& kept) {
    const auto whole = std::ranges::find(node.inputs, inner_shape(offsets_), inner_shape);
    if (whole == node.inputs.end()) return false;
    Value* other = other_operand(node, *whole);
    if (!other->shape || (offsets_->rank() != 5 && !joined_shape(other))) return false;
    kept = other;
    offsets_ = *whole;
    return true;
  }

  const Value* grid_;
  Value* offsets_;
  Value* origins_ = nullptr;
  std::array<Value*, 2> factors_{};
  const Shape inner_;
  double scale_ = 1;
  double origin_scale_ = 1;
  double shift_ = 0;
};

/// What a Softmax along lanes of `points` elements makes these weights of, or null.
Value* logits_of(Value* weights, int64_t points) {
  Value* result = before_reshaping(weights);
  const Node* node = made_by<ops::Softmax>(result);
  if (node == nullptr || !result->shape || result->rank() == 0) return nullptr;
  const std::size_t axis = resolve_axis(node->as<ops::Softmax>()->axis, result->rank());
  return axis + 1 == result->rank() && result->dims().back() == points ? input(node) : nullptr;
}

struct Sources {
  Value* values;
  Value* weights;
  Value* grid;
};

std::optional<Sources> find_sources(const std::vector<const Node*>& samplers, Value* weights,
                                    const Attention::Options& options, int64_t heads) {
  const Shape rows = inner_shape(samplers[0]->outputs[0]);
  const int64_t channels = rows[0];
  const int64_t queries = rows[1];
  const int64_t points = options.points();
  const int64_t pitch = heads * channels;
  std::vector<Part> pictures;
  std::vector<Part> grids;
  int64_t pixel = 0;
  int64_t point = 0;
  for (std::size_t i = 0; i < samplers.size(); ++i) {
    const auto [height, width, own] = options.levels[i];
    pictures.emplace_back(samplers[i]->inputs[0], Strided{{heads, channels, height, width},
                                                          {channels, 1, width * pitch, pitch},
                                                          pixel * pitch});
    grids.emplace_back(
        samplers[i]->inputs[1],
        Strided{{heads, queries, own, 2}, {2 * points, 2 * heads * points, 2, 1}, 2 * point});
    pixel += height * width;
    point += own;
  }
  const Strided by_head{{heads, 1, queries, points}, {points, 0, heads * points, 1}};
  const Sources found{source_of(pictures, pixel * pitch),
                      source_of({{weights, by_head}}, queries * heads * points),
                      source_of(grids, 2 * queries * heads * points)};
  if (found.values == nullptr || found.weights == nullptr || found.grid == nullptr) return {};
  // With one head, either operand of the Mul might broadcast along the batch.
  if (heads == 1 && found.values->dims()[0] != found.weights->dims()[0]) return {};
  return found;
}

/// Puts `result`, which is [N, heads * C, Q], in the place of the sums, which are [N * heads, C,
/// Q].
bool replace_sums(Graph& graph, Patch& patch, Value* sums, Value* result) {
  // To join the batch and the heads takes a copy, which a Reshape that parts them again saves.
  for (const Use& use : std::vector(sums->uses)) {
    if (use.input == 0 && use.node->as<Reshaping>() &&
        inner_shape(use.node->outputs[0]) == inner_shape(result)) {
      graph.replace(use.node->outputs[0], result);
    }
  }
  const bool is_needed = !sums->uses.empty() || sums->is_output();
  return !is_needed || patch.apply(reshaped(patch, result, inner_shape(sums)));
}

bool fuse(Graph& graph, Node& sum, Value* samples, Value* weights) {
  const Shape whole = inner_shape(samples);
  if (whole.size() != 3) return false;
  const std::vector<const Node*> samplers = find_samplers(samples);
  if (samplers.empty() || samplers.size() > Attention::kMaxLevels) return false;
  Attention::Options options;
  for (const Node* sampler : samplers) {
    const Shape picture = inner_shape(sampler->inputs[0]);
    if (element_count(picture) > INT32_MAX) return false;
    options.levels.push_back({picture[1], picture[2], inner_shape(sampler->outputs[0])[2]});
  }
  const int64_t queries = whole[1];
  const int64_t points = whole[2];
  if (points > Attention::kMaxPoints || points != options.points()) return false;

  // The weights show how many heads there are, ahead of the views that join them to the batch.
  const Value* by_query = input(made_by<ops::Transpose>(before_reshaping(weights)));
  const int64_t heads = element_count(inner_shape(by_query)) / points / queries;
  if (heads == 0 || heads > INT16_MAX || queries > INT32_MAX) return false;
  const std::optional<Sources> sources = find_sources(samplers, weights, options, heads);
  if (!sources) return false;

  Patch patch(graph, sum);
  Value* logits = logits_of(sources->weights, points);
  options.has_softmax = logits != nullptr;
  std::vector<Value*> inputs = {
      reshaped(patch, sources->values, {options.pixels(), heads, whole[0]}),
      reshaped(patch, logits != nullptr ? logits : sources->weights, {queries, heads, points})};
  Locations(sources->grid, {queries, heads, points, 2}).give(patch, options, inputs);
  Value* result = patch.add(Attention(options), inputs);
  return replace_sums(graph, patch, sum.outputs[0], patch.add(ops::Transpose({0, 2, 1}), {result}));
}

}  // namespace

bool fuse_deformable_attention(Graph& graph, Node& node) {
  const auto* sum = node.as<ops::Reduce>();
  if (sum == nullptr || sum->kind != ops::Reduce::Kind::Sum) return false;
  Value* terms = node.inputs[0];
  const Node* mul = made_by(exclusive(terms), Function::Mul);
  if (mul == nullptr || inner_shape(terms).size() != 3 ||
      sum->axes(std::vector<const Fact*>{terms, node.inputs[1]}) != std::vector<std::size_t>{3}) {
    return false;
  }
  return fuse(graph, node, mul->inputs[0], mul->inputs[1]) ||
         fuse(graph, node, mul->inputs[1], mul->inputs[0]);
}

}  // namespace ferrule::passes
