// Sums, means, norms, minima and maxima over neighbouring axes, global pools among them.
#include "ops/reductions/reduce.h"

#include <cmath>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "cpu/simd/reductions.h"
#include "ops/windows/pool.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

std::optional<simd::Fold> fold_of(ops::Reduce::Kind kind) {
  using Kind = ops::Reduce::Kind;
  if (kind == Kind::Sum) return simd::Fold::Sum;
  if (kind == Kind::Mean) return simd::Fold::Mean;
  if (kind == Kind::SumSquare || kind == Kind::L2) return simd::Fold::Squares;
  if (kind == Kind::Min) return simd::Fold::Min;
  return kind == Kind::Max ? std::optional(simd::Fold::Max) : std::nullopt;
}

/// The root of `squares`, unless float32 could not hold them.
float norm(float squares, const float* line, int64_t length, int64_t stride) {
  if (squares > 1e-25F && std::isfinite(squares)) return std::sqrt(squares);
  double sum = 0;
  for (int64_t i = 0; i < length; ++i)
    sum += static_cast<double>(line[i * stride]) * line[i * stride];
  return static_cast<float>(std::sqrt(sum));
}

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(OpPtr op, ops::Reduce::Kind kind, std::size_t first, std::size_t count)
      : op_(std::move(op)), kind_(kind), first_(first), count_(count) {}

  std::string_view name() const override { return "reduce"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input == 0 && merged(view)) return std::nullopt;
    return Kernel::needs_copy(input, view);
  }

  /// As the axes that remain lie in the input.
  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    AxisOrder order = inputs[0]->order();
    if (output.size() == order.size()) return order;
    std::erase_if(order,
                  [&](std::size_t axis) { return axis >= first_ && axis < first_ + count_; });
    for (std::size_t& axis : order) axis -= axis > first_ ? count_ : 0;
    return order;
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

 private:
  /// The view with the reduced axes as one.
  std::optional<Strided> merged(const Strided& view) const {
    Shape shape = view.shape;
    const auto first = shape.begin() + static_cast<std::ptrdiff_t>(first_);
    *first = element_count({first, count_});
    shape.erase(first + 1, first + static_cast<std::ptrdiff_t>(count_));
    return view.reshaped(shape);
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& out = call.outputs[0];
    const std::optional<Strided> in = merged(call.inputs[0]);
    if (!in || in->shape[first_] == 0) {
      runtime::run_plain(*op_, call, stream);
      return;
    }
    const Strided starts = line_starts(*in, first_);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only axes of size 1 come or go.
    const RowWalk walk({starts, out.reshaped(starts.shape).value()});
    const int64_t length = in->shape[first_];
    const int64_t stride = in->strides[first_];
    const simd::Fold fold = fold_of(kind_).value_or(simd::Fold::Sum);
    const bool side_by_side = walk.step(0) == 1 && walk.step(1) == 1;
    for_each_run(stream, walk, length, [&](RowWalk::Offsets at, int64_t lines) {
      const float* from = call.inputs[0].elements<float>() + at[0];
      const simd::Sink to{out.elements<float>() + at[1], walk.step(1)};
      if (stride == 1) {
        stream.simd.reductions.fold_rows(fold, lines, length, {from, walk.step(0)}, to);
      } else if (side_by_side) {
        stream.simd.reductions.fold_columns(fold, length, lines, {from, stride}, to.data);
      } else {
        for (int64_t i = 0; i < lines; ++i) {
          stream.simd.reductions.fold_columns(fold, length, 1, {from + (i * walk.step(0)), stride},
                                              to[i]);
        }
      }
      if (kind_ != ops::Reduce::Kind::L2) return;
      for (int64_t i = 0; i < lines; ++i)
        *to[i] = norm(*to[i], from + (i * walk.step(0)), length, stride);
    });
  }

  OpPtr op_;
  ops::Reduce::Kind kind_;
  std::size_t first_;
  std::size_t count_;
};

}  // namespace

KernelPtr lower_reduce(const Node& node, const Lowering& /*lowering*/) {
  using Kind = ops::Reduce::Kind;
  const Value& x = *node.inputs[0];
  if (!x.shape) return nullptr;
  if (node.as<ops::GlobalPool>() != nullptr && x.rank() > 2) {
    const bool is_mean = node.as<ops::GlobalAveragePool>() != nullptr;
    if (!is_mean && node.as<ops::GlobalMaxPool>() == nullptr) return nullptr;
    return std::make_unique<ReduceKernel>(node.op, is_mean ? Kind::Mean : Kind::Max, 2,
                                          x.rank() - 2);
  }
  const auto* op = node.as<ops::Reduce>();
  if (op == nullptr || !fold_of(op->kind)) return nullptr;
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  const auto axes = op->axes(inputs);
  if (!axes || axes->empty() || axes->back() - axes->front() + 1 != axes->size()) return nullptr;
  return std::make_unique<ReduceKernel>(node.op, op->kind, axes->front(), axes->size());
}

}  // namespace ferrule::cpu
