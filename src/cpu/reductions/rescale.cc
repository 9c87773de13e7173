// Softmax, and the other operators that rescale each line by something that they find in it.
#include "cpu/reductions/lines.h"
#include "ops/reductions/softmax.h"
#include "ops/reductions/weightless_normalization.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class RescaleKernel final : public LineKernel {
 public:
  RescaleKernel(OpPtr op, simd::Rescale kind) : op_(std::move(op)), kind_(kind) {}

  std::string_view name() const override {
    if (kind_ == simd::Rescale::Softmax) return "softmax";
    return kind_ == simd::Rescale::LogSoftmax ? "log softmax" : "lp norm";
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const auto& op = static_cast<const ops::LaneOp&>(*op_);
    std::vector<Strided> views{call.inputs[0], call.outputs[0]};
    std::size_t axis = resolve_axis(op.axis, views[0].rank());
    if (op.flatten) {
      const int64_t length = element_count(std::span(views[0].shape).subspan(axis));
      axis = join_axes(views, axes_from(axis, views[0].rank()));
      if (views[0].shape[axis] != length) return runtime::run_plain(op, call, stream);
    }
    map_lines(call, stream, views, axis, {.rereads = true}, 2,
              [&](const simd::Lines& in, const simd::Lines& out) {
                stream.simd.reductions.rescale(kind_, in, out);
              });
  }

  OpPtr op_;
  simd::Rescale kind_;
};

class LocalResponseKernel final : public LineKernel {
 public:
  explicit LocalResponseKernel(const ops::Lrn& op)
      : response_{(op.size - 1) / 2, op.size / 2, op.alpha, op.beta, op.bias} {}

  /// Whether the power lies well within the range of float64, for any finite float32s.
  static bool takes(const ops::Lrn& op) {
    return op.alpha >= 0 && op.alpha <= 1e6 && op.beta > 0 && op.beta <= 2 && op.bias > 0;
  }

  std::string_view name() const override { return "local response"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    map_lines(call, stream, {call.inputs[0], call.outputs[0]}, 1,
              {.rereads = true, .needs_columns = true}, 8,
              [&](const simd::Lines& in, const simd::Lines& out) {
                stream.simd.reductions.local_response(response_, in, out);
              });
  }

  simd::LocalResponse response_;
};

std::optional<simd::Rescale> rescale_of(const Node& node) {
  if (node.as<ops::Softmax>() != nullptr) return simd::Rescale::Softmax;
  if (node.as<ops::LogSoftmax>() != nullptr) return simd::Rescale::LogSoftmax;
  const auto* op = node.as<ops::LpNormalization>();
  if (op == nullptr) return std::nullopt;
  return op->p == 1 ? simd::Rescale::L1 : simd::Rescale::L2;
}

}  // namespace

KernelPtr lower_rescale(const Node& node, const Lowering& /*lowering*/) {
  const DataType type = node.inputs[0]->type;
  if (type != DataType::Float32 && type != DataType::Float64) return nullptr;
  if (const auto kind = rescale_of(node)) return std::make_unique<RescaleKernel>(node.op, *kind);
  const auto* op = node.as<ops::Lrn>();
  if (op == nullptr || type != DataType::Float32 || !LocalResponseKernel::takes(*op))
    return nullptr;
  return std::make_unique<LocalResponseKernel>(*op);
}

}  // namespace ferrule::cpu
