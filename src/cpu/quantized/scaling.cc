// QuantizeLinear and DequantizeLinear per channel, in blocks, and with integers wider than bytes.
#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/quantized/quantized.h"
#include "cpu/rows.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/fused.h"
#include "ops/quantized/quantized.h"

namespace ferrule::cpu {
namespace {

/// The kernel of an element-wise program that does what the node does, once its parameters
/// broadcast. It takes (x, scale, zero point?).
KernelPtr scaling_program(const Node& node, const Lowering& lowering) {
  Graph graph;
  for (const Value* input : node.inputs) {
    if (input != nullptr) graph.add_input({}, input->type, Dims{});
  }
  const std::vector<Value*> inputs = graph.inputs();
  const auto apply = [&](Function function, std::vector<Value*> operands) {
    return graph.add_node({}, std::make_shared<ops::Elementwise>(function), std::move(operands))
        .outputs[0];
  };
  const auto cast = [&](Value* x, DataType type = DataType::Float32) {
    return graph.add_node({}, std::make_shared<ops::Cast>(type), {x}).outputs[0];
  };
  // A program numbers its inputs as it first reads them.
  Value* y = cast(inputs[0]);
  Value* const scale = cast(inputs[1]);
  Value* const zero = inputs.size() > 2 ? cast(inputs[2]) : nullptr;
  if (node.as<ops::QuantizeLinear>() != nullptr) {
    y = apply(Function::Round, {apply(Function::Div, {y, scale})});
    if (zero != nullptr)
      y = apply(Function::Where,
                {apply(Function::IsNaN, {y}), zero, apply(Function::Add, {y, zero})});
    cast(y, node.outputs[0]->type);
  } else {
    apply(Function::Mul, {zero != nullptr ? apply(Function::Sub, {y, zero}) : y, scale});
  }
  std::optional<ops::Translation> translation = ops::translate(graph.nodes());
  auto fused = std::make_shared<ops::FusedElementwise>(std::move(translation.value().program), 0);
  return lower(graph.add_node({}, std::move(fused), inputs), lowering);
}

class ScalingKernel final : public Kernel {
 public:
  ScalingKernel(const Node& node, const Lowering& lowering)
      : quantizes_(node.as<ops::QuantizeLinear>() != nullptr),
        axis_(node.as<ops::Scaling>()->axis),
        block_(node.as<ops::Scaling>()->block),
        program_(scaling_program(node, lowering)) {}

  std::string_view name() const override { return quantizes_ ? "quantize" : "dequantize"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const override {
    return inputs[0]->order();
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

 private:
  /// Cuts `axis` to `count` runs of `length` from `start` on, with a new axis for those.
  static void split(Strided& view, std::size_t axis, int64_t start, int64_t count, int64_t length) {
    const auto place = static_cast<std::ptrdiff_t>(axis);
    view = view.sliced(axis, start, length);
    view.shape.insert(view.shape.begin() + place, count);
    view.strides.insert(view.strides.begin() + place, view.strides[axis] * length);
  }

  /// For parameters that broadcast to x.
  void scale(const Call& call, Stream& stream) const {
    constexpr int64_t kLeastRun = 32;
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    const Operand& zero = call.inputs.back();
    const RowWalk walk({y, x, call.inputs[1].broadcast(y.shape), zero.broadcast(y.shape)});
    const DataType type = quantizes_ ? y.type : x.type;
    const bool has_runs = walk.step(0) == 1 && walk.step(1) == 1 && walk.step(2) == 0 &&
                          walk.step(3) == 0 && walk.length() >= kLeastRun;
    if (!has_runs || !ops::is_byte(type)) return program_->run(call, stream);
    const std::uint8_t flip = type == DataType::Int8 ? 128 : 0;
    for_each_run(stream, walk, 1, [&](RowWalk::Offsets at, int64_t count) {
      const int given = call.inputs.size() > 2 ? zero.elements<std::uint8_t>()[at[3]] : 0;
      const simd::Encoding encoding{call.inputs[1].elements<float>()[at[2]], given ^ flip, flip};
      if (quantizes_) {
        stream.simd.quantize(1, count, {x.elements<float>() + at[1]}, encoding,
                             {y.elements<std::uint8_t>() + at[0]});
      } else {
        stream.simd.dequantize(count, x.elements<std::uint8_t>() + at[1], encoding,
                               y.elements<float>() + at[0]);
      }
    });
  }

  void compute(const Call& given, Stream& stream) const override {
    Call call = given;
    if (!call.inputs[2]) call.inputs.pop_back();
    const Shape& shape = given.inputs[0].shape;
    std::optional<std::size_t> axis;
    for (Operand& parameter : std::span(call.inputs).subspan(1)) {
      const bool is_single = element_count(parameter.shape) == 1;
      if (!is_single) axis = resolve_axis(axis_, shape.size());
      if (!is_single && block_ > 0) continue;
      parameter.shape.resize(is_single ? 0 : shape.size() - *axis, 1);
      parameter.strides.resize(parameter.rank());
    }
    if (block_ == 0 || !axis) return scale(call, stream);
    const auto scale_blocks = [&](int64_t first, int64_t count, int64_t length) {
      if (count == 0 || length == 0) return;
      Call part = call;
      split(part.inputs[0], *axis, first * block_, count, length);
      split(part.outputs[0], *axis, first * block_, count, length);
      for (Operand& parameter : std::span(part.inputs).subspan(1)) {
        if (parameter.rank() > 0) split(parameter, *axis, first, count, 1);
      }
      scale(part, stream);
    };
    scale_blocks(0, shape[*axis] / block_, block_);
    scale_blocks(shape[*axis] / block_, 1, shape[*axis] % block_);
  }

  bool quantizes_;
  int64_t axis_;
  int64_t block_;
  KernelPtr program_;
};

/// Whether float32 gives what the definition does. An int32 of more than 24 bits is rounded before
/// it is scaled, which a zero point could magnify.
bool scales_in_floats(const Node& node) {
  DataType floats = node.outputs[0]->type;
  DataType integers = node.inputs[0]->type;
  const auto* quantize = node.as<ops::QuantizeLinear>();
  if (quantize != nullptr) {
    if (quantize->precision != DataType::Undefined && quantize->precision != DataType::Float32)
      return false;
    std::swap(floats, integers);
  }
  if (floats != DataType::Float32 || node.inputs[1]->type != DataType::Float32) return false;
  if (integers != DataType::Int32)
    return ops::is_byte(integers) || integers == DataType::Int16 || integers == DataType::UInt16;
  const Value* zero = node.inputs[2];
  const auto is_zero = [](std::int32_t x) { return x == 0; };
  return quantize == nullptr &&
         (zero == nullptr ||
          (zero->is_constant() && std::ranges::all_of(zero->data.data<std::int32_t>(), is_zero)));
}

}  // namespace

KernelPtr lower_scaling(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::Scaling>();
  if (op == nullptr || !scales_in_floats(node)) return nullptr;
  const Value& x = *node.inputs[0];
  if (op->block > 0 && (!x.shape || x.rank() >= kMaxRank)) return nullptr;  // Blocks take an axis.
  return std::make_unique<ScalingKernel>(node, lowering);
}

}  // namespace ferrule::cpu
