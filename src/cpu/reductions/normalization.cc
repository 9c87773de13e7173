// The normalisations by a mean and a variance.
#include "ops/reductions/normalization.h"

#include <algorithm>
#include <cmath>

#include "cpu/reductions/lines.h"
#include "cpu/rows.h"
#include "ops/reductions/weightless_normalization.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// Over the last axes, which it takes as one row.
class LayerNormKernel final : public Kernel {
 public:
  /// It is an RMSNormalization unless it `centres`.
  LayerNormKernel(OpPtr op, std::size_t axis, float epsilon, bool centres)
      : op_(std::move(op)), axis_(axis), epsilon_(epsilon), centres_(centres) {}

  std::string_view name() const override { return centres_ ? "layer norm" : "rms norm"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input > 0) return Kernel::needs_copy(input, view);
    return can_write(view) ? std::nullopt : std::optional(with_rows_last(view));
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const override {
    return with_rows_last(*inputs[0]);
  }

  bool can_write(const Strided& view) const override {
    int64_t stride = 1;
    for (std::size_t axis = view.rank(); axis-- > axis_; stride *= view.shape[axis]) {
      if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
    }
    return true;
  }

 private:
  AxisOrder with_rows_last(const Strided& view) const {
    AxisOrder order = view.order();
    std::erase_if(order, [&](std::size_t axis) { return axis >= axis_; });
    for (std::size_t axis = axis_; axis < view.rank(); ++axis) order.push_back(axis);
    return order;
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& in = call.inputs[0];
    const Operand& out = call.outputs[0];
    const int64_t length = element_count(std::span(out.shape).subspan(axis_));
    if (length == 0) return runtime::run_plain(*op_, call, stream);
    const bool has_bias = centres_ && call.inputs[2];
    std::vector<Strided> starts{out, in, call.inputs[1].broadcast(out.shape),
                                call.inputs[has_bias ? 2 : 1].broadcast(out.shape)};
    starts.insert(starts.end(), call.outputs.begin() + 1, call.outputs.end());
    for (Strided& view : starts)
      std::fill(view.shape.begin() + static_cast<std::ptrdiff_t>(axis_), view.shape.end(), 1);
    const RowWalk walk(starts);
    const float zero = 0;
    for_each_run(stream, walk, 2 * length, [&](RowWalk::Offsets at, int64_t rows) {
      const int64_t together = walk.step(2) == 0 && walk.step(3) == 0 ? rows : 1;
      for (int64_t row = 0; row < rows; row += together) {
        const auto rows_of = [&](const Operand& operand, std::size_t view) {
          return simd::Sink{operand.elements<float>() + at[view], walk.step(view)}.from(row);
        };
        const auto statistic = [&](std::size_t output) {
          return output < call.outputs.size() ? rows_of(call.outputs[output], 3 + output)
                                              : simd::Sink{};
        };
        stream.simd.reductions.layer_norm(
            {together,
             length,
             {rows_of(in, 1).data, walk.step(1)},
             rows_of(out, 0),
             {rows_of(call.inputs[1], 2).data, false},
             {has_bias ? rows_of(call.inputs[2], 3).data : &zero, !has_bias},
             epsilon_,
             centres_,
             statistic(1),
             statistic(2)});
      }
    });
  }

  OpPtr op_;
  std::size_t axis_;
  float epsilon_;
  bool centres_;
};

/// Chan's formula for the moments of two sets together.
void merge_moments(simd::Moments& all, const simd::Moments& more) {
  const double gap = more.mean - all.mean;
  const double share = more.count / (all.count + more.count);
  all = {all.count + more.count, all.mean + (gap * share),
         all.squares + more.squares + (gap * gap * all.count * share)};
}

/// Gives groups of elements a mean of 0 and a variance of 1, in any layout.
class StandardizingKernel : public LineKernel {
 protected:
  /// The deviation is `sqrt(variance + under_root) + beside_root`.
  StandardizingKernel(double under_root, double beside_root)
      : under_root_(under_root), beside_root_(beside_root) {}

  /// `groups` has an element for each group, and `weights` is the shape of the scale and the bias,
  /// if the call has them. Both broadcast to x and y, and have size 1 along `axes`.
  void standardize(const Call& call, Stream& stream, const Strided& x, const Strided& y,
                   const Shape& groups, const Shape& weights, const AxisOrder& axes) const {
    std::vector<Strided> views{x, y, Strided::dense(groups).broadcast(x.shape),
                               Strided::dense(weights).broadcast(x.shape)};
    const std::size_t axis = join_axes(views, axes);
    const int64_t group_count = element_count(groups);
    const bool lines_are_groups = group_count * views[0].shape[axis] == element_count(x.shape);
    const LineBlocks blocks(views, axis, DataType::Float32,
                            {.cuts_rows = !lines_are_groups, .cuts_columns = true});
    const simd::Routines& simd = stream.simd;
    std::byte* const in = call.inputs[0].buffer;
    if (lines_are_groups && blocks.pieces() == 1) {  // Then a block is read again while it is hot.
      blocks.for_each(stream, 2, [&](const LineBlocks::Block& block, float* scratch) {
        const simd::Lines lines = blocks.read(simd, block, in, scratch);
        std::array<simd::Moments, simd::Lines::kMostLines> moments;
        simd.reductions.moments(lines, moments.data());
        write(call, simd, blocks, block, lines, scratch,
              [&](int64_t line) { return standard_of(moments[line]); });
      });
      return;
    }
    constexpr int64_t kFloatsEach = sizeof(simd::Moments) / sizeof(float);
    const int64_t width = blocks.most_lines();
    auto* const parts =
        reinterpret_cast<simd::Moments*>(stream.staging(blocks.count() * width * kFloatsEach));
    blocks.for_each(stream, 1, [&](const LineBlocks::Block& block, float* scratch) {
      simd.reductions.moments(blocks.read(simd, block, in, scratch), parts + (block.index * width));
    });
    std::vector<simd::Moments> moments(group_count);
    for (int64_t index = 0; index < blocks.count(); ++index) {
      const LineBlocks::Block block = blocks[index];
      for (int64_t line = 0; line < block.count; ++line) {
        merge_moments(moments[block.offsets[2] + (line * blocks.step(2))],
                      parts[(index * width) + line]);
      }
    }
    std::vector<Standard> standards;
    standards.reserve(group_count);
    for (const simd::Moments& each : moments) standards.push_back(standard_of(each));
    blocks.for_each(stream, 1, [&](const LineBlocks::Block& block, float* scratch) {
      write(call, simd, blocks, block, blocks.read(simd, block, in, scratch), scratch,
            [&](int64_t line) { return standards[block.offsets[2] + (line * blocks.step(2))]; });
    });
  }

 private:
  struct Standard {
    double mean;
    double inverse_deviation;
  };

  Standard standard_of(const simd::Moments& moments) const {
    return {moments.mean,
            1 / (std::sqrt((moments.squares / moments.count) + under_root_) + beside_root_)};
  }

  template <class StandardOf>
  static void write(const Call& call, const simd::Routines& simd, const LineBlocks& blocks,
                    const LineBlocks::Block& block, const simd::Lines& in, float* scratch,
                    const StandardOf& standard_of_line) {
    const auto weight = [&](std::size_t input, int64_t at, float otherwise) {
      const bool is_given = input < call.inputs.size() && call.inputs[input];
      return is_given ? call.inputs[input].first<float>()[at] : otherwise;
    };
    simd::LineScales scales;
    for (int64_t line = 0; line < block.count; ++line) {
      const auto [mean, inverse] = standard_of_line(line);
      const int64_t at = block.offsets[3] + (line * blocks.step(3));
      const double factor = inverse * weight(1, at, 1);
      const double bias = weight(2, at, 0);
      // What rounding leaves of the mean goes into the offset: values may lie far from zero and
      // close together.
      scales.centres[line] = static_cast<float>(mean);
      scales.factors[line] = static_cast<float>(factor);
      scales.offsets[line] = static_cast<float>(bias + ((scales.centres[line] - mean) * factor));
    }
    blocks.write(simd, block, call.outputs[0].buffer, scratch,
                 [&](const simd::Lines& out) { simd.reductions.scale_lines(scales, in, out); });
  }

  double under_root_;
  double beside_root_;
};

class GroupNormKernel final : public StandardizingKernel {
 public:
  /// Without `groups`, each channel is one.
  GroupNormKernel(std::optional<int64_t> groups, float epsilon)
      : StandardizingKernel(epsilon, 0), groups_(groups) {}

  std::string_view name() const override { return groups_ ? "group norm" : "instance norm"; }

 private:
  /// As [N, groups, the channels of a group, ...], with at least one axis after those.
  static Strided grouped(Strided view, int64_t groups) {
    const int64_t members = view.shape[1] / groups;
    view.shape[1] = members;
    view.shape.insert(view.shape.begin() + 1, groups);
    view.strides.insert(view.strides.begin() + 1, view.strides[1] * members);
    if (view.rank() == 3) {
      view.shape.push_back(1);
      view.strides.push_back(1);
    }
    return view;
  }

  void compute(const Call& call, Stream& stream) const override {
    const int64_t count = groups_.value_or(call.inputs[0].shape[1]);
    const Strided x = grouped(call.inputs[0], count);
    Shape groups(x.rank(), 1);
    Shape weights(x.rank(), 1);
    groups[0] = x.shape[0];
    groups[1] = weights[1] = count;
    weights[2] = call.inputs[1].shape[0] / count;
    standardize(call, stream, x, grouped(call.outputs[0], count), groups, weights,
                axes_from(3, x.rank()));
  }

  std::optional<int64_t> groups_;
};

/// Over any axes, with at most one scale and one bias for all elements.
class MeanVarianceKernel final : public StandardizingKernel {
 public:
  MeanVarianceKernel(AxisOrder axes, double under_root, double beside_root)
      : StandardizingKernel(under_root, beside_root), axes_(std::move(axes)) {}

  std::string_view name() const override { return "mean variance norm"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    Shape groups = call.inputs[0].shape;
    for (const std::size_t axis : axes_) groups[axis] = 1;
    standardize(call, stream, call.inputs[0], call.outputs[0], groups, {}, axes_);
  }

  AxisOrder axes_;
};

bool is_omitted_or_one_float(const Value* input) {
  return input == nullptr ||
         (input->type == DataType::Float32 && input->shape && product(input->dims()) == 1);
}

/// Whether an input is omitted, or has one float for each position along the axes of `x` from
/// `axis` on.
bool spans_rows(const Value* input, const Value& x, std::size_t axis) {
  if (input == nullptr) return true;
  const std::size_t count = x.rank() - axis;
  if (input->type != DataType::Float32 || !input->shape || input->rank() < count) return false;
  const auto sizes = std::span(input->dims()).last(count);
  // It must broadcast to x, so any size but 1 is that of x.
  return std::ranges::equal(sizes, std::span(x.dims()).last(count),
                            [](const Dim& a, const Dim& b) { return a == b || differs(a, 1); });
}

}  // namespace

KernelPtr lower_normalization(const Node& node, const Lowering& /*lowering*/) {
  const Value& x = *node.inputs[0];
  if (!x.shape || x.rank() == 0) return nullptr;
  if (const auto* op = node.as<ops::MeanVarianceNormalization>()) {
    return std::make_unique<MeanVarianceKernel>(op->axes_for(x.rank()), 0, op->epsilon);
  }
  if (const auto* op = node.as<ops::RMSNormalization>()) {
    const std::size_t axis = resolve_axis(op->axis, x.rank());
    if (!spans_rows(node.inputs[1], x, axis)) return nullptr;
    return std::make_unique<LayerNormKernel>(node.op, axis, op->epsilon, false);
  }
  if (const auto* op = node.as<ops::LayerNormalization>()) {
    const std::size_t axis = resolve_axis(op->axis, x.rank());
    if (node.outputs.back()->type != DataType::Float32) return nullptr;
    if (spans_rows(node.inputs[1], x, axis) && spans_rows(node.inputs[2], x, axis))
      return std::make_unique<LayerNormKernel>(node.op, axis, op->epsilon, true);
    if (node.outputs.size() > 1 || !is_omitted_or_one_float(node.inputs[1]) ||
        !is_omitted_or_one_float(node.inputs[2]))
      return nullptr;
    return std::make_unique<MeanVarianceKernel>(axes_from(axis, x.rank()), op->epsilon, 0);
  }
  if (x.rank() >= kMaxRank) return nullptr;  // The groups take an axis.
  if (const auto* op = node.as<ops::InstanceNormalization>()) {
    return std::make_unique<GroupNormKernel>(std::nullopt, op->epsilon);
  }
  const auto* op = node.as<ops::GroupNormalization>();
  return op != nullptr ? std::make_unique<GroupNormKernel>(op->groups, op->epsilon) : nullptr;
}

}  // namespace ferrule::cpu
