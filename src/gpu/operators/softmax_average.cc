// SoftmaxAverage, over operands however they lie.
#include "ops/reductions/softmax_average.h"

#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"

namespace ferrule::gpu {

#include "gpu/kernels/softmax_average.params"

namespace {

class SoftmaxAverageKernel final : public StridedKernel {
 public:
  explicit SoftmaxAverageKernel(std::size_t axis) : axis_(axis) {}

  std::string_view name() const override { return "softmax average"; }

  /// The output is a small part of the bytes, and this order lets any Reshape view it.
  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Axes axes(call.outputs[0].shape, {x.strides, call.outputs[0].strides});
    const int64_t length = x.shape[axis_];
    const int64_t step = step_along(x, axis_);
    const bool is_wide =
        step == 1 && length % 4 == 0 && encoder.input(0).starts_on_four() && axes.keeps_fours(0);
    const SoftmaxAverageParameters parameters{.walk = axes.walk(),
                                              .count = to_int(length),
                                              .step = to_int(step),
                                              .value_step = to_int(call.inputs[1].strides[0]),
                                              .wide = is_wide ? 1 : 0};
    encoder.launch("softmax_average", {encoder.input(0), encoder.input(1)}, {encoder.output(0)},
                   parameters, axes.groups());
  }

 private:
  std::size_t axis_;
};

}  // namespace

KernelPtr lower_softmax_average(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<ops::SoftmaxAverage>();
  return op != nullptr ? std::make_unique<SoftmaxAverageKernel>(op->axis) : nullptr;
}

}  // namespace ferrule::gpu
