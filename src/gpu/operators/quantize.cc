// Conversions between floats and bytes, and functions of a byte.
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"

namespace ferrule::gpu {

#include "gpu/kernels/quantize.params"
#include "gpu/kernels/quantize_range.params"

namespace {

class QuantizeKernel final : public StridedKernel {
 public:
  /// The node's last input is the table, if it has one. Between that and x lie the scale and the
  /// zero point, if it has those.
  QuantizeKernel(const Node& node, DataType bytes, bool has_table, int64_t axis = 0)
      : parameters_{.from_floats = node.inputs[0]->type == DataType::Float32 ? 1 : 0,
                    .to_floats = node.outputs[0]->type == DataType::Float32 ? 1 : 0,
                    .is_signed = bytes == DataType::Int8 ? 1 : 0,
                    .has_zero = node.inputs.size() > 2 && node.inputs[2] != nullptr ? 1 : 0,
                    .has_table = has_table ? 1 : 0},
        axis_(axis) {}

  std::string_view name() const override { return "quantize"; }
  bool writes_halves() const override { return parameters_.to_floats != 0; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    std::vector<Strides> strides = {call.outputs[0].strides, x.strides};
    std::array<Argument, 3> scaling;
    for (std::size_t i = 1; i < call.inputs.size() - parameters_.has_table; ++i) {
      const Operand& parameter = call.inputs[i];
      scaling[i] = encoder.input(i);
      strides.emplace_back(x.rank());
      if (parameter && element_count(parameter.shape) != 1) {
        strides.back()[resolve_axis(axis_, x.rank())] = parameter.strides[0];
      }
    }
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    Axes axes(x.shape, strides);
    QuantizeParameters p = parameters_;
    if (p.from_floats != 0 && p.to_floats != 0 && axes.is_four_wide(0, to) &&
        axes.is_four_wide(1, from)) {
      p.wide = 1;
      axes.take_fours();
    }
    p.walk = axes.walk();
    const Argument table = p.has_table != 0 ? encoder.input(call.inputs.size() - 1) : Argument{};
    encoder.launch("quantize", {from, scaling[1], scaling[2], table}, {to}, p, axes.groups());
  }

 private:
  QuantizeParameters parameters_;
  int64_t axis_;
};

class DynamicQuantizeKernel final : public StridedKernel {
 public:
  std::string_view name() const override { return "quantize by range"; }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    return output.empty() ? AxisOrder() : inputs[0]->order();
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Argument scale = call.outputs.size() > 1 ? encoder.output(1) : encoder.scratch(4);
    const Argument zero = call.outputs.size() > 2 ? encoder.output(2) : encoder.scratch(4);
    launch_range(x, encoder.input(0), scale, zero, encoder);
    const Axes axes(x.shape, {call.outputs[0].strides, x.strides});
    encoder.launch("quantize", {encoder.input(0), scale, zero, {}}, {encoder.output(0)},
                   QuantizeParameters{.walk = axes.walk(), .from_floats = 1, .has_zero = 1},
                   axes.groups());
  }

 private:
  static void launch_range(const Operand& x, Argument from, const Argument& scale,
                           const Argument& zero, Encoder& encoder) {
    constexpr int64_t kTurns = 48;
    QuantizeRangeParameters p{.walk = Axes(x.shape, {x.strides}).walk()};
    while (p.walk.count > kTurns) {
      p.threads = to_int(ceil_divide(p.walk.count, kTurns));
      const Argument ranges = encoder.scratch(2 * sizeof(float) * p.threads);
      encoder.launch("quantize_range", {from}, {ranges, {}}, p,
                     flat_groups(ceil_divide(p.threads, kWalkThreads)));
      from = ranges;
      p = {.walk = Axes({p.threads}, {Strides{2}}).walk(), .reads_ranges = 1};
    }
    p.threads = 1;
    encoder.launch("quantize_range", {from}, {scale, zero}, p, flat_groups(1));
  }
};

}  // namespace

KernelPtr lower_quantize(const Node& node, Lowering& /*lowering*/) {
  if (node.as<ops::DynamicQuantizeLinear>() != nullptr) {
    return std::make_unique<DynamicQuantizeKernel>();
  }
  // Their tables are constants, and so dense.
  if (node.as<ops::LookUp>() != nullptr) {
    return std::make_unique<QuantizeKernel>(node, node.inputs[0]->type, true);
  }
  if (node.as<ops::QuantizedLookUp>() != nullptr) {
    return std::make_unique<QuantizeKernel>(node, node.inputs[2]->type, true);
  }
  const auto* op = node.as<ops::Scaling>();
  if (op == nullptr || op->block != 0 || !ops::is_between_floats_and_bytes(node)) return nullptr;
  const DataType from = node.inputs[0]->type;
  return std::make_unique<QuantizeKernel>(node, ops::is_byte(from) ? from : node.outputs[0]->type,
                                          false, op->axis);
}

}  // namespace ferrule::gpu
