// Linear, MatMul and Gemm.
#include <utility>

#include "gpu/operators/kernels.h"
#include "gpu/operators/product_launch.h"
#include "ops/products/matmul.h"

namespace ferrule::gpu {
namespace {

/// A product's operands as [..., rows, depth], [..., columns, depth] and [..., rows, columns]. The
/// leading axes broadcast to those of the result.
struct MatrixViews {
  Strided left;
  std::optional<Strided> right;  ///< None if it is packed.
  std::optional<Strided> residual;
  Strided result;
};

/// With an axis of size 1 put in, `from_end` places from the end.
Strided with_unit_axis(Strided view, std::ptrdiff_t from_end) {
  view.shape.insert(view.shape.end() - from_end, 1);
  view.strides.insert(view.strides.end() - from_end, 0);
  return view;
}

Strided with_last_two_swapped(const Strided& view, bool swap = true) {
  AxisOrder order = row_major(view.rank());
  if (swap && view.rank() > 1) std::swap(order.back(), order[view.rank() - 2]);
  return view.permuted(order);
}

/// Up to three axes along which the right operand stays the same count as rows, so that they share
/// tiles. The others make the batch.
void arrange_matrices(Product& product, const MatrixViews& views) {
  const Strided& result = views.result;
  const std::size_t last = result.rank() - 1;
  const Shape leading(result.shape.begin(), result.shape.end() - 1);
  const Strided left = broadcast_over(views.left, leading, {views.left.shape.back()});
  const Strided residual = views.residual.value_or(result).broadcast(result.shape);
  const Strides none(last);
  Strides right = none;
  if (views.right) {
    const Strided columns = broadcast_over(with_unit_axis(*views.right, 2), leading,
                                           {result.shape.back(), left.shape.back()});
    product.right = {wrapped_stride(columns, last), wrapped_stride(columns, last + 1), 0, 0};
    right = columns.strides;
  }

  const Axes axes(leading, {left.strides, right, none, residual.strides, result.strides});
  std::vector<Axes::Axis> rows;
  std::vector<Axes::Axis> batch;
  for (const Axes::Axis& axis : axes.all()) {
    (axis.strides[kRightSlot] == 0 && rows.size() < 3 ? rows : batch).push_back(axis);
  }
  rows.resize(3, {1, {}});
  const auto strides = [&](int slot, const Strided& view) {
    const auto of = [&](std::size_t axis) { return static_cast<uint>(rows[axis].strides[slot]); };
    return PixelRows{of(2), of(1), of(0), wrapped_stride(view, last), 0};
  };
  product.rows = to_int(rows[0].size * rows[1].size * rows[2].size);
  product.columns = to_int(result.shape.back());
  product.depth = to_int(left.shape.back());
  product.channels = to_divisor(product.depth);
  product.across = single_tap(rows[0].size);
  product.down = single_tap(rows[1].size);
  product.left = strides(kLeftSlot, left);
  product.residual = strides(kResidualSlot, residual);
  product.result = strides(kResultSlot, result);
  product.batch = Axes(batch).walk();
}

/// Reads and writes its operands however they lie.
class MatrixKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  bool can_write(const Strided& /*view*/) const final { return true; }
};

class LinearKernel final : public MatrixKernel {
 public:
  LinearKernel(const ops::Epilogue& epilogue, Precision factors, PackedColumns weights)
      : epilogue_(epilogue), factors_(factors), weights_(std::move(weights)) {}

  std::string_view name() const override { return "linear"; }
  bool has_packed(std::size_t input) const override { return input == 1; }
  Halves reads_halves(std::size_t input) const override {
    return halves_in_product(factors_, input);
  }
  bool writes_halves() const override { return factors_ == Precision::Float16; }

  /// Each tile of columns reads all of x, so one copy is cheaper than reading across its rows.
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    const bool suits = input == 3 || view.shape.back() <= 1 || view.strides.back() == 1;
    return suits ? std::nullopt : std::optional(row_major(view.rank()));
  }

  double flop(const Call& call) const override {
    return product_flop(call.outputs[0].shape, call.inputs[0].shape.back());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    Product product(factors_, epilogue_);
    product.right = weights_.strides;
    MatrixViews views{call.inputs[0], {}, {}, call.outputs[0]};
    if (call.inputs[3]) views.residual = call.inputs[3];
    arrange_matrices(product, views);
    product.arguments = {encoder.input(0), weights_.words, encoder.input(2), encoder.input(3),
                         encoder.output(0)};
    product.launch(encoder);
  }

 private:
  ops::Epilogue epilogue_;
  Precision factors_;
  PackedColumns weights_;
};

/// A product of two operands as they lie. A MatMul is a Gemm that has no addend and takes batches.
class MatMulKernel final : public MatrixKernel {
 public:
  MatMulKernel(const ops::Gemm& op, Precision factors) : op_(op), factors_(factors) {}

  std::string_view name() const override { return "matmul"; }
  Halves reads_halves(std::size_t input) const override {
    return halves_in_product(factors_, input == 2 ? kResidualSlot : input);
  }
  bool writes_halves() const override { return factors_ == Precision::Float16; }

  double flop(const Call& call) const override {
    return product_flop(call.outputs[0].shape,
                        with_last_two_swapped(call.inputs[0], op_.transpose_a).shape.back());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const bool adds = call.inputs.size() > 2 && call.inputs[2] && op_.beta != 0;
    MatrixViews views{with_last_two_swapped(call.inputs[0], op_.transpose_a),
                      with_last_two_swapped(call.inputs[1], !op_.transpose_b),
                      {},
                      call.outputs[0]};
    if (adds) views.residual = call.inputs[2];
    if (views.right->rank() == 1) {
      views.right = with_unit_axis(*views.right, 1);
      views.result = with_unit_axis(views.result, 0);
    }
    if (views.left.rank() == 1) views.result = with_unit_axis(views.result, 1);

    Product product(factors_, {});
    product.scale = op_.alpha;
    product.residual_scale = op_.beta;
    arrange_matrices(product, views);
    product.arguments = {encoder.input(0), encoder.input(1), Argument{},
                         adds ? encoder.input(2) : Argument{}, encoder.output(0)};
    product.launch(encoder);
  }

 private:
  ops::Gemm op_;
  Precision factors_;
};

KernelPtr lower_linear(const ops::Linear& op, const Value& weights, Lowering& lowering) {
  if (op.packing || !weights.is_constant() || weights.data.size() == 0) return nullptr;
  const Precision factors = factors_for(lowering);
  std::optional<PackedColumns> packed = pack_columns(
      lowering, weights, op.transposed ? "rows" : "columns",
      with_last_two_swapped(Strided::dense(weights.data.shape()), !op.transposed), 1, factors);
  return packed ? std::make_unique<LinearKernel>(op.epilogue, factors, *std::move(packed))
                : nullptr;
}

}  // namespace

KernelPtr lower_product(const Node& node, Lowering& lowering) {
  if (const auto* linear = node.as<ops::Linear>()) {
    return lower_linear(*linear, *node.inputs[1], lowering);
  }
  const auto* gemm = node.as<ops::Gemm>();
  if (gemm == nullptr && node.as<ops::MatMul>() == nullptr) return nullptr;
  if (node.inputs[0]->type != DataType::Float32) return nullptr;
  return std::make_unique<MatMulKernel>(gemm != nullptr ? *gemm : ops::Gemm(1, 0, false, false),
                                        factors_for(lowering));
}

}  // namespace ferrule::gpu
