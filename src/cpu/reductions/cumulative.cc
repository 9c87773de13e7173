// CumSum and CumProd.
#include "ops/reductions/cumulative.h"

#include "cpu/reductions/lines.h"

namespace ferrule::cpu {
namespace {

class CumulativeKernel final : public LineKernel {
 public:
  explicit CumulativeKernel(const ops::Cumulative& op) : op_(op) {}
  std::string_view name() const override { return "cumulative"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& given = call.inputs[1];
    const std::size_t axis = resolve_axis(
        given.type == DataType::Int32 ? *given.first<std::int32_t>() : *given.first<int64_t>(),
        call.inputs[0].rank());
    std::vector<Strided> views{call.inputs[0], call.outputs[0]};
    if (op_.reverse) {
      for (Strided& view : views)
        view = view.sliced(axis, view.shape[axis] - 1, view.shape[axis], -1);
    }
    const simd::Fold fold = op_.multiplies ? simd::Fold::Product : simd::Fold::Sum;
    map_lines(call, stream, views, axis, {}, 2, [&](const simd::Lines& in, const simd::Lines& out) {
      stream.simd.reductions.accumulate(fold, op_.exclusive, in, out);
    });
  }

  ops::Cumulative op_;
};

}  // namespace

KernelPtr lower_cumulative(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::Cumulative>();
  const DataType type = node.inputs[0]->type;
  const bool has_loops = type == DataType::Float32 || type == DataType::Float64 ||
                         type == DataType::Int32 || type == DataType::Int64;
  return op != nullptr && has_loops ? std::make_unique<CumulativeKernel>(*op) : nullptr;
}

}  // namespace ferrule::cpu
