// DeformableAttention, over operands however they lie.
#include "ops/windows/deformable_attention.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"

namespace ferrule::gpu {

#include "gpu/kernels/deformable_attention.params"

namespace {

using Attention = ops::DeformableAttention;

static_assert(kDeformableLevels == Attention::kMaxLevels);

/// Floats count so far, twice over, exactly.
constexpr int64_t kLongestSide = 1 << 22;

/// With zeros for the axes of size 1.
Strides steps_of(const Strided& view) {
  Strides steps(view.rank());
  for (std::size_t axis = 0; axis < view.rank(); ++axis) steps[axis] = step_along(view, axis);
  return steps;
}

GridStrides grid_strides(const Operand& operand, const Shape& shape) {
  if (!operand) return {};
  Strides steps = steps_of(operand.broadcast(shape));
  steps.resize(5);
  return {to_int(steps[0]), to_int(steps[1]), to_int(steps[2]),
          to_int(steps[3]), to_int(steps[4]), 1};
}

/// For steps that end with the channels'.
bool is_four_wide(const Strides& steps, const Argument& argument) {
  return steps.back() == 1 && argument.starts_on_four() &&
         std::all_of(steps.begin(), steps.end() - 1, [](int64_t step) { return step % 4 == 0; });
}

class DeformableAttentionKernel final : public StridedKernel {
 public:
  explicit DeformableAttentionKernel(Attention::Options options) : options_(std::move(options)) {}

  std::string_view name() const override { return "deformable attention"; }

  Halves reads_halves(std::size_t input) const override {
    return input == Attention::kValues ? Halves::Forwarded : Halves::Refused;
  }
  bool writes_halves() const override { return true; }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& values = call.inputs[Attention::kValues];
    const Operand& weights = call.inputs[Attention::kWeights];
    const int64_t channels = values.shape[3];
    Strides from = steps_of(values);
    Strides to = steps_of(call.outputs[0]);
    to.insert(to.begin() + 2, to[2] * channels);
    const bool is_wide = channels % 4 == 0 && is_four_wide(from, encoder.input(0)) &&
                         is_four_wide(to, encoder.output(0));
    const int64_t width = is_wide ? 4 : 1;
    from[3] *= width;
    to[3] *= width;

    Shape grid = weights.shape;
    grid.push_back(2);
    const int64_t count = element_count(call.outputs[0].shape) / width;
    DeformableAttentionParameters parameters{
        .count = to_int(count),
        .lanes = to_divisor(channels / width),
        .heads = to_divisor(grid[2]),
        .queries = to_divisor(grid[1]),
        .points = to_int(grid[3]),
        .weights = grid_strides(weights, weights.shape),
        .offsets = grid_strides(call.inputs[Attention::kOffsets], grid),
        .origins = grid_strides(call.inputs[Attention::kOrigins], grid),
        .first_factor = grid_strides(call.inputs[Attention::kFirstFactor], grid),
        .second_factor = grid_strides(call.inputs[Attention::kFirstFactor + 1], grid),
        .scale = options_.scale,
        .origin_scale = options_.origin_scale,
        .shift = options_.shift,
        .has_softmax = options_.has_softmax ? 1 : 0};
    set_levels(parameters);
    std::ranges::transform(from, parameters.value_strides, to_int);
    std::ranges::transform(to, parameters.result_strides, to_int);
    encoder.launch(is_wide ? "deformable_attention_wide" : "deformable_attention",
                   {encoder.input(0), encoder.input(1), encoder.input(2), encoder.input(3),
                    encoder.input(4), encoder.input(5)},
                   {encoder.output(0)}, parameters,
                   flat_groups(ceil_divide(count, kDeformableThreads)));
  }

 private:
  void set_levels(DeformableAttentionParameters& parameters) const {
    int64_t pixels = 0;
    int64_t points = 0;
    for (const auto& [height, width, own_points] : options_.levels) {
      if (std::max(height, width) > kLongestSide) unsupported("a level is too large");
      points += own_points;
      parameters.levels[parameters.level_count++] = {to_int(pixels), to_int(height), to_int(width),
                                                     to_int(points)};
      pixels += height * width;
    }
  }

  Attention::Options options_;
};

}  // namespace

KernelPtr lower_deformable_attention(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<Attention>();
  return op != nullptr ? std::make_unique<DeformableAttentionKernel>(op->options) : nullptr;
}

}  // namespace ferrule::gpu
