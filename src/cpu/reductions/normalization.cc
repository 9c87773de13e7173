// Softmax and the normalisations, a line at a time.
#include "ops/reductions/normalization.h"

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "cpu/simd/reductions.h"
#include "ops/reductions/softmax.h"

namespace ferrule::cpu {
namespace {

/// A kernel that turns each line along one axis into a line of the output.
class LineKernel : public Kernel {
 public:
  explicit LineKernel(std::size_t axis) : axis_(axis) {}

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const final {
    if (input > 0) return Kernel::needs_copy(input, view);
    return is_consecutive(view, axis_) ? std::nullopt : std::optional(with_lines_last(view));
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const final {
    return with_lines_last(*inputs[0]);
  }

  bool can_write(const Strided& view) const final { return is_consecutive(view, axis_); }

 private:
  virtual void apply(const simd::Routines& simd, const Call& call, int64_t lines, int64_t length,
                     simd::Source in, simd::Sink out) const = 0;

  AxisOrder with_lines_last(const Strided& view) const {
    AxisOrder order = view.order();
    const auto place = std::ranges::find(order, axis_);
    std::rotate(place, place + 1, order.end());
    return order;
  }

  void compute(const Call& call, Stream& stream) const final {
    const Operand& in = call.inputs[0];
    const Operand& out = call.outputs[0];
    const int64_t length = out.shape[axis_];
    const RowWalk walk({line_starts(out, axis_), line_starts(in, axis_)});
    for_each_run(stream, walk, 2 * length, [&](RowWalk::Offsets at, int64_t lines) {
      apply(stream.simd, call, lines, length, {in.elements<float>() + at[1], walk.step(1)},
            {out.elements<float>() + at[0], walk.step(0)});
    });
  }

  std::size_t axis_;
};

class SoftmaxKernel final : public LineKernel {
 public:
  using LineKernel::LineKernel;
  std::string_view name() const override { return "softmax"; }

 private:
  void apply(const simd::Routines& simd, const Call& /*call*/, int64_t lines, int64_t length,
             simd::Source in, simd::Sink out) const override {
    simd.reductions.softmax({lines, length, in, out});
  }
};

class LogSoftmaxKernel final : public LineKernel {
 public:
  using LineKernel::LineKernel;
  std::string_view name() const override { return "log softmax"; }

 private:
  void apply(const simd::Routines& simd, const Call& /*call*/, int64_t lines, int64_t length,
             simd::Source in, simd::Sink out) const override {
    simd.reductions.log_softmax(lines, length, in, out);
  }
};

class LayerNormKernel final : public LineKernel {
 public:
  /// It is an RMSNormalization unless it `centres`.
  LayerNormKernel(std::size_t axis, float epsilon, bool centres)
      : LineKernel(axis), epsilon_(epsilon), centres_(centres) {}
  std::string_view name() const override { return centres_ ? "layer norm" : "rms norm"; }

 private:
  void apply(const simd::Routines& simd, const Call& call, int64_t lines, int64_t length,
             simd::Source in, simd::Sink out) const override {
    const bool has_bias = centres_ && call.inputs[2];
    const float zero = 0;
    simd.reductions.layer_norm({lines,
                                length,
                                in,
                                out,
                                {call.inputs[1].first<float>(), false},
                                {has_bias ? call.inputs[2].first<float>() : &zero, !has_bias},
                                epsilon_,
                                centres_});
  }

  float epsilon_;
  bool centres_;
};

/// Each channel is a line, so a picture with its channels last is copied.
class InstanceNormKernel final : public Kernel {
 public:
  explicit InstanceNormKernel(float epsilon) : epsilon_(epsilon) {}
  std::string_view name() const override { return "instance norm"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Shape& shape = call.outputs[0].shape;
    const int64_t length = element_count(std::span(shape).subspan(2));
    stream.for_stretches(shape[0] * shape[1], 2 * length, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        stream.simd.reductions.layer_norm(
            {1,
             length,
             {call.inputs[0].first<float>() + (line * length)},
             {call.outputs[0].first<float>() + (line * length)},
             {call.inputs[1].first<float>() + (line % shape[1]), true},
             {call.inputs[2].first<float>() + (line % shape[1]), true},
             epsilon_});
      }
    });
  }

  float epsilon_;
};

/// Whether an input is omitted, or has one float for each position along the last axis of `x`.
bool spans_last_axis(const Value* input, const Value& x) {
  if (input == nullptr) return true;
  if (input->type != DataType::Float32 || !input->shape || input->rank() == 0) return false;
  // It must broadcast to x, so any size but 1 is that of x.
  const Dim size = input->dims().back();
  return product(input->dims()) == size && (size == x.dims().back() || differs(size, 1));
}

}  // namespace

KernelPtr lower_normalization(const Node& node, const Lowering& /*lowering*/) {
  const Value& x = *node.inputs[0];
  if (!x.shape) return nullptr;
  if (const auto* op = node.as<ops::LaneOp>()) {
    const std::size_t axis = resolve_axis(op->axis, x.rank());
    if (op->flatten && axis + 1 != x.rank()) return nullptr;
    if (node.as<ops::Softmax>() != nullptr) return std::make_unique<SoftmaxKernel>(axis);
    return node.as<ops::LogSoftmax>() != nullptr ? std::make_unique<LogSoftmaxKernel>(axis)
                                                 : nullptr;
  }
  if (const auto* op = node.as<ops::InstanceNormalization>()) {
    return std::make_unique<InstanceNormKernel>(op->epsilon);
  }
  if (const auto* op = node.as<ops::RMSNormalization>()) {
    const bool suits =
        resolve_axis(op->axis, x.rank()) + 1 == x.rank() && spans_last_axis(node.inputs[1], x);
    return suits ? std::make_unique<LayerNormKernel>(x.rank() - 1, op->epsilon, false) : nullptr;
  }
  const auto* op = node.as<ops::LayerNormalization>();
  if (op == nullptr || node.outputs.size() > 1 ||
      resolve_axis(op->axis, x.rank()) + 1 != x.rank() || !spans_last_axis(node.inputs[1], x) ||
      !spans_last_axis(node.inputs[2], x)) {
    return nullptr;
  }
  return std::make_unique<LayerNormKernel>(x.rank() - 1, op->epsilon, true);
}

}  // namespace ferrule::cpu
