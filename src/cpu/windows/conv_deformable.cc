// DeformConv as a matrix product, of windows that are sampled in blocks.
#include "cpu/windows/conv.h"
#include "ops/windows/deform_conv.h"

namespace ferrule::cpu {
namespace {

class DeformableConv final : public PictureKernel {
 public:
  DeformableConv(const Node& node, const ops::DeformConv& op, const Lowering& lowering)
      : op_(op),
        shape_(node.inputs[1]->data.shape()),
        matrices_({ops::FusedConv(op.conv, {}), shape_, constant_floats(node.inputs[1]),
                   constant_floats(node.inputs[3]), node.inputs[1], lowering.packed},
                  Format::Floats, nullptr, lowering.stream) {}

  std::string_view name() const override { return "conv deformable"; }
  bool has_packed(std::size_t input) const override { return input == 1 || input == 3; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? PictureKernel::needs_copy(input, view) : std::nullopt;
  }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(matrices_[0].depth);
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& x = call.inputs[0];
    const Operand& mask = call.inputs[4];
    const Operand& out = call.outputs[0];
    const simd::Windows all = windows_of(x, op_.conv.axes(x.shape, shape_));
    const int64_t groups = op_.conv.groups;
    const PackedMatrix& any = matrices_[0];
    const Blocking blocking(stream, out.shape[0] * groups, out.shape[2] * out.shape[3],
                            3 * kWholeTiles, any);
    const BlockLayout layout(any, blocking.block_rows(), false);

    const auto fill = [&](const Blocking::Task& task, Stretch rows, float* block,
                          float* /*scratch*/) {
      const int64_t item = task.repeat / groups;
      const int64_t group = task.repeat % groups;
      simd::Windows windows = in_group(all, group, groups);
      windows.input.data += item * x.strides[0];
      stream.simd.windows.deformed_to_rows(
          windows,
          {group * shape_[1], x.shape[1] / op_.offset_groups,
           picture<const float>(call.inputs[2], item),
           mask ? picture<const float>(mask, item) : simd::Picture<const float>{}},
          task.rows.begin + rows.begin, rows.size, layout.sink(block, rows.begin));
    };
    const auto apply = [&](const Blocking::Task& task, const float* block, float* /*scratch*/) {
      const int64_t group = task.repeat % groups;
      const simd::Sink pixels = pixel_rows<float>(out, task.repeat / groups);
      multiply(stream.simd, task.rows.size, layout.left(block), matrices_[group], task.panels,
               {{}, pixels.from(task.rows.begin, group * any.panels.columns())});
    };
    for_blocks(stream, blocking, layout.size(), 0, fill, apply);
  }

  ops::DeformConv op_;
  Shape shape_;  // Of the weights.
  GroupMatrices matrices_;
};

}  // namespace

KernelPtr lower_deform_conv(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::DeformConv>();
  if (op == nullptr || !node.outputs[0]->shape) return nullptr;
  const Value& weights = *node.inputs[1];
  const bool suits = weights.is_constant() && weights.rank() == 4 && weights.data.size() > 0 &&
                     (node.inputs[3] == nullptr || node.inputs[3]->is_constant());
  return suits ? std::make_unique<DeformableConv>(node, *op, lowering) : nullptr;
}

}  // namespace ferrule::cpu
