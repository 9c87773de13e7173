// Pools, Resize, Pad and GridSample: each output comes from a few inputs of the same channel.
#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "ops/movement/pad.h"
#include "ops/windows/grid_sample.h"
#include "ops/windows/pool.h"
#include "ops/windows/resize.h"

namespace ferrule::gpu {

#include "gpu/kernels/grid_sample.params"
#include "gpu/kernels/pool.params"
#include "gpu/kernels/resample.params"

namespace {

constexpr std::size_t kSampledAxes = 3;

/// Three nested loops over so many stay within the kernels' limit.
constexpr int64_t kMaxTaps = 8192;

void expect_few_taps(int64_t taps) {
  if (taps > kMaxTaps) unsupported("a window of {} elements is too large", taps);
}

/// For a walk over y, x and then others. Takes fours where y and x allow it and the others repeat.
/// `sampled` are the strides by which the kernel itself moves in x.
bool widen(Axes& axes, const Argument& x, const Argument& y, const Strides& sampled) {
  const bool is_wide = axes.is_four_wide(0, y) && axes.is_four_wide(1, x) && axes.repeats(2) &&
                       axes.repeats(3) && axes.repeats(4) &&
                       std::ranges::all_of(sampled, [](int64_t stride) { return stride % 4 == 0; });
  if (is_wide) axes.take_fours();
  return is_wide;
}

/// A walk over y, x and the positions along up to three axes, which take the last places.
struct Sampling {
  Sampling(const Call& call, const std::vector<std::size_t>& sampled) {
    if (sampled.size() > kSampledAxes) unsupported("{} axes are too many", sampled.size());
    const Operand& x = call.inputs[0];
    operands = {call.outputs[0].strides, x.strides};
    operands.resize(2 + kSampledAxes - sampled.size(), Strides(x.rank()));
    steps.resize(kSampledAxes - sampled.size());
    for (const std::size_t axis : sampled) {
      operands[1][axis] = 0;
      operands.push_back(position_along(axis, x.rank()));
      steps.push_back(step_along(x, axis));
    }
  }

  std::vector<Strides> operands;
  Strides steps;  ///< In x, for each of the three.
};

/// Its outputs are some of its first input's elements, or means of them.
class SamplingKernel : public StridedKernel {
 public:
  Halves reads_halves(std::size_t input) const override {
    return input == 0 ? Halves::Forwarded : Halves::Refused;
  }
  bool writes_halves() const final { return true; }
};

class PoolKernel final : public SamplingKernel {
 public:
  PoolKernel(std::shared_ptr<const ops::Pool> op, int kind) : op_(std::move(op)), kind_(kind) {}

  std::string_view name() const override { return "pool"; }

  /// A mean may fit a float16 where its terms do not.
  Halves reads_halves(std::size_t /*input*/) const override {
    return kind_ == kPoolMax ? Halves::Forwarded : Halves::Accepted;
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const AxisOrder all = row_major(call.inputs[0].rank());
    const Sampling sampling(call, {all.begin() + 2, all.end()});
    std::vector<ops::WindowAxis> window = op_->axes(call.inputs[0].shape);
    window.insert(window.begin(), kSampledAxes - window.size(), {1, 1, 1, 1, 1, 0, 0});
    PoolParameters parameters{.kind = kind_};
    int64_t taps = 1;
    for (std::size_t i = 0; i < kSampledAxes; ++i) {
      const ops::WindowAxis& axis = window[i];
      expect_few_taps(axis.kernel);
      taps *= axis.kernel;
      parameters.axes[i] = {to_int(axis.input),        to_int(axis.kernel),    to_int(axis.stride),
                            to_divisor(axis.dilation), to_int(axis.pad_begin), to_int(axis.pad_end),
                            to_int(sampling.steps[i])};
      // The farthest that the kernel counts.
      to_int(axis.pad_begin + axis.input + axis.pad_end + axis.stride +
             ((axis.kernel - 1) * axis.dilation));
    }
    expect_few_taps(taps);
    const Argument x = encoder.input(0);
    const Argument y = encoder.output(0);
    Axes axes(call.outputs[0].shape, sampling.operands);
    parameters.wide = widen(axes, x, y, sampling.steps) ? 1 : 0;
    parameters.walk = axes.walk();
    encoder.launch("pool", {x}, {y}, parameters, axes.groups());
  }

 private:
  std::shared_ptr<const ops::Pool> op_;
  int kind_;
};

/// `taps` are for each axis. `filling` is what lies outside.
void launch_resample(const Call& call, const std::vector<ops::Taps>& taps, const Argument& filling,
                     Encoder& encoder) {
  std::vector<std::size_t> sampled;
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    if (!taps[axis].is_identity) sampled.push_back(axis);
  }
  const Sampling sampling(call, sampled);
  ResampleParameters parameters{.widths = {1, 1, 1}};
  std::vector<ResampleTap> table = {{0, 1}};  // For the places that no axis takes.
  int64_t terms = 1;
  std::size_t place = kSampledAxes - sampled.size();
  for (const std::size_t axis : sampled) {
    const ops::Taps& own = taps[axis];
    expect_few_taps(terms *= own.width);
    const std::size_t start = table.size();
    parameters.starts[place] = to_int(std::ssize(table));
    parameters.widths[place] = to_int(own.width);
    for (std::size_t i = 0; i < own.indices.size(); ++i) {
      table.push_back(
          {to_int(own.indices[i] * sampling.steps[place]), static_cast<float>(own.weights[i])});
    }
    for (const int64_t at : own.outside) table[start + (at * own.width)].offset = kResampleOutside;
    ++place;
  }
  const Argument x = encoder.input(0);
  const Argument y = encoder.output(0);
  Axes axes(call.outputs[0].shape, sampling.operands);
  parameters.wide = widen(axes, x, y, sampling.steps) ? 1 : 0;
  parameters.walk = axes.walk();
  encoder.launch("resample", {x, encoder.table(std::as_bytes(std::span(table))), filling}, {y},
                 parameters, axes.groups());
}

/// The tables have an entry for each position of each axis, and no limit counts them.
void expect_short_axes(const Operand& y) {
  constexpr int64_t kLongest = 1 << 20;
  for (const int64_t size : y.shape) {
    if (size > kLongest) unsupported("an axis of {} is too long", size);
  }
}

Argument table_of(float value, Encoder& encoder) {
  return encoder.table(std::as_bytes(std::span(&value, 1)));
}

class ResizeKernel final : public SamplingKernel {
 public:
  explicit ResizeKernel(const ops::Resize& op) : op_(op) {}

  std::string_view name() const override { return "resize"; }

  /// The terms of a blend may be beyond the range of halves, though its result is not.
  Halves reads_halves(std::size_t input) const override {
    if (input == 0 && !op_.only_selects()) return Halves::Accepted;
    return SamplingKernel::reads_halves(input);
  }

  void encode(const Call& call, Encoder& encoder) const override {
    expect_short_axes(call.outputs[0]);
    launch_resample(call, op_.taps(CallFacts(call)),
                    table_of(op_.options.extrapolation_value, encoder), encoder);
  }

 private:
  ops::Resize op_;
};

class PadKernel final : public SamplingKernel {
 public:
  explicit PadKernel(ops::Pad::Mode mode) : mode_(mode) {}

  std::string_view name() const override { return "pad"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    expect_short_axes(call.outputs[0]);
    const std::vector<int64_t> pads = ops::Pad::amounts(CallFacts(call)).value();
    std::vector<ops::Taps> taps;
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      taps.push_back(taps_for(x.shape[axis], to_int(pads[axis]), to_int(pads[x.rank() + axis])));
    }
    launch_resample(call, taps, call.inputs[2] ? encoder.input(2) : table_of(0, encoder), encoder);
  }

 private:
  ops::Taps taps_for(int64_t size, int64_t before, int64_t after) const {
    ops::Taps taps{.is_identity = before == 0 && after == 0};
    const int64_t first = std::max<int64_t>(-before, 0);
    const int64_t kept = size - first + std::min<int64_t>(after, 0);
    for (int64_t at = 0; !taps.is_identity && at < before + size + after; ++at) {
      const int64_t index = at - std::max<int64_t>(before, 0);
      const bool is_outside = mode_ == ops::Pad::Mode::Constant && (index < 0 || index >= kept);
      if (is_outside) taps.outside.push_back(at);
      taps.indices.push_back(is_outside ? 0 : first + source_of(index, kept));
      taps.weights.push_back(1);
    }
    return taps;
  }

  int64_t source_of(int64_t index, int64_t size) const {
    const bool wraps = mode_ == ops::Pad::Mode::Wrap;
    if (size == 1 || !(wraps || mode_ == ops::Pad::Mode::Reflect)) {
      return std::clamp<int64_t>(index, 0, size - 1);
    }
    const int64_t period = wraps ? size : 2 * (size - 1);
    const int64_t phase = index - (floor_divide(index, period) * period);
    return phase < size ? phase : period - phase;
  }

  ops::Pad::Mode mode_;
};

class GridSampleKernel final : public StridedKernel {
 public:
  explicit GridSampleKernel(const ops::GridSample& op) : op_(op) {}

  std::string_view name() const override { return "grid sample"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Operand& grid = call.inputs[1];
    constexpr int64_t kLongest = 1 << 22;  // Floats count so far, twice over, exactly.
    if (element_count(x.shape) == 0 || std::max(x.shape[2], x.shape[3]) > kLongest) {
      unsupported("the picture is empty or too large");
    }
    const Strides steps = {step_along(x, 2), step_along(x, 3)};
    Axes axes(call.outputs[0].shape, {call.outputs[0].strides,
                                      {x.strides[0], x.strides[1], 0, 0},
                                      {grid.strides[0], 0, grid.strides[1], grid.strides[2]}});
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    const bool is_wide = widen(axes, from, to, steps);
    static_assert(static_cast<int>(ops::GridSample::Padding::Reflection) == kGridReflection);
    const GridSampleParameters parameters{
        .walk = axes.walk(),
        .width = to_int(x.shape[3]),
        .height = to_int(x.shape[2]),
        .column_stride = to_int(steps[1]),
        .row_stride = to_int(steps[0]),
        .grid_step = to_int(grid.strides[3]),
        .is_nearest = op_.mode == ops::GridSample::Mode::Nearest ? 1 : 0,
        .padding = static_cast<int>(op_.padding),
        .aligns_corners = op_.align_corners ? 1 : 0,
        .wide = is_wide ? 1 : 0};
    encoder.launch("grid_sample", {from, encoder.input(1)}, {to}, parameters, axes.groups());
  }

 private:
  ops::GridSample op_;
};

}  // namespace

KernelPtr lower_sampling(const Node& node, Lowering& /*lowering*/) {
  const Value& x = *node.inputs[0];
  if (x.type != DataType::Float32 || node.outputs.size() != 1) return nullptr;
  const auto pool = std::dynamic_pointer_cast<const ops::Pool>(node.op);
  if (node.as<ops::MaxPool>() != nullptr) return std::make_unique<PoolKernel>(pool, kPoolMax);
  if (const auto* op = node.as<ops::AveragePool>()) {
    return std::make_unique<PoolKernel>(pool,
                                        op->count_include_pad ? kPoolMeanWithPadding : kPoolMean);
  }
  if (const auto* op = node.as<ops::Resize>()) return std::make_unique<ResizeKernel>(*op);
  if (const auto* op = node.as<ops::Pad>()) return std::make_unique<PadKernel>(op->mode);
  const auto* op = node.as<ops::GridSample>();
  const bool is_sampled = op != nullptr && op->mode != ops::GridSample::Mode::Cubic && x.shape &&
                          x.rank() == 4 && node.inputs[1]->type == DataType::Float32;
  return is_sampled ? std::make_unique<GridSampleKernel>(*op) : nullptr;
}

}  // namespace ferrule::gpu
