// ConvTranspose, in two steps that waste no multiplication: each input pixel is multiplied by every
// tap's weights, and each output then sums the products that fall on it.
#include <span>
#include <utility>

#include "gpu/operators/conv_pictures.h"

namespace ferrule::gpu {
namespace {

class TransposedConv final : public ConvKernel {
 public:
  TransposedConv(ops::ConvTranspose op, Shape shape, Precision factors, PackedColumns weights)
      : op_(std::move(op)),
        shape_(std::move(shape)),
        group_columns_(element_count(std::span(shape_).subspan(1))),
        factors_(factors),
        weights_(std::move(weights)) {}

  std::string_view name() const override { return "conv transposed"; }
  bool has_packed(std::size_t input) const override { return input == 1; }
  Halves reads_halves(std::size_t input) const override {
    return halves_in_product(factors_, input);
  }
  bool writes_halves() const override { return factors_ == Precision::Float16; }

  double flop(const Call& call) const override {
    return product_flop(call.inputs[0].shape, group_columns_);
  }

  void encode(const Call& call, Encoder& encoder) const override {
    Shape shape = call.inputs[0].shape;
    shape[1] = op_.groups * group_columns_;
    const int count = to_int(element_count(shape));
    const PixelRows strides = pixel_rows(Strided::dense(shape, channels_last(shape.size())));
    const Argument products = count > 0 ? encoder.scratch(sizeof(float) * count) : Argument{};
    if (count > 0) multiply(call.inputs[0], encoder, products, strides);
    sum(call, encoder, products, strides);
  }

 private:
  void multiply(const Operand& x, Encoder& encoder, const Argument& products,
                const PixelRows& strides) const {
    Product product(factors_, {});
    product.rows = to_int(element_count(x.shape) / shape_[0]);
    product.columns = to_int(group_columns_);
    product.depth = to_int(shape_[0] / op_.groups);
    product.channels = to_divisor(product.depth);
    product.down = single_tap(x.rank() == 4 ? x.shape[2] : 1);
    product.across = single_tap(x.shape.back());
    product.left = pixel_rows(x);
    product.right = weights_.strides;
    product.result = strides;
    product.batch =
        group_batch(op_.groups, {product.depth * channel_stride(product.left),
                                 group_columns_ * product.right.column, 0, 0, group_columns_});
    product.arguments = {encoder.input(0), weights_.words, {}, {}, products};
    product.launch(encoder);
  }

  void sum(const Call& call, Encoder& encoder, const Argument& products,
           const PixelRows& strides) const {
    const Operand& out = call.outputs[0];
    std::vector<ops::WindowAxis> axes = op_.axes(call.inputs[0].shape, shape_);
    for (ops::WindowAxis& axis : axes) {
      // The kernel has coordinates in the padded output, and the taps' reach, as signed numbers.
      to_int(axis.input + axis.pad_begin + ((axis.kernel - 1) * axis.dilation));
      std::swap(axis.input, axis.output);
    }
    Product product(Precision::Float32, {});
    product.rows = to_int(element_count(out.shape) / out.shape[1]);
    product.columns = to_int(shape_[1]);
    product.channels = to_divisor(shape_[1]);
    set_window(product, axes);
    product.left = strides;
    product.result = pixel_rows(out);
    product.batch = group_batch(
        op_.groups, {group_columns_, 0, shape_[1], 0, shape_[1] * channel_stride(product.result)});
    product.arguments = {products, {}, encoder.input(2), {}, encoder.output(0)};
    product.launch_by_fours(encoder, "conv_transposed", product.rows);
  }

  ops::ConvTranspose op_;
  Shape shape_;            // Of the weights.
  int64_t group_columns_;  // A group's outputs, times the taps.
  Precision factors_;
  PackedColumns weights_;
};

}  // namespace

KernelPtr lower_transposed_conv(const ops::ConvTranspose& op, const Value& weights,
                                Lowering& lowering) {
  if (!weights.is_constant() || weights.data.size() == 0) return nullptr;
  const Shape& shape = weights.data.shape();
  const int64_t taps = element_count(std::span(shape).subspan(2));
  if (taps > kMostLoopedTaps) return nullptr;
  // From [group][input][output][tap] to [group][tap][output][input].
  const Strided view =
      Strided::dense({op.groups, shape[0] / op.groups, shape[1], taps}).permuted({0, 3, 2, 1});
  const Precision factors = factors_for(lowering);
  const std::string form = "transposed in groups of " + std::to_string(op.groups);
  auto columns = pack_columns(lowering, weights, form, view, 3, factors);
  return columns ? std::make_unique<TransposedConv>(op, shape, factors, *std::move(columns))
                 : nullptr;
}

}  // namespace ferrule::gpu
