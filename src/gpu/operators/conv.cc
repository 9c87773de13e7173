// Conv and FusedConv: as a product whose rows are gathered from the picture, or depthwise.
#include <span>
#include <string>
#include <utility>

#include "base/format.h"
#include "gpu/operators/conv_pictures.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/product_check.h"

namespace ferrule::gpu {
namespace {

/// How many factors an output has, from the shape of the weights.
int64_t conv_depth(const Shape& weights) { return element_count(std::span(weights).subspan(1)); }

/// A convolution's operands and sizes, with all its groups' outputs as columns.
Product conv_product(const ops::FusedConv& op, const Shape& weights, Precision factors,
                     const Call& call, Encoder& encoder) {
  const Operand& out = call.outputs[0];
  const bool has_residual = call.inputs.size() > 3 && call.inputs[3];
  Product product(factors, op.epilogue);
  product.rows = to_int(element_count(out.shape) / out.shape[1]);
  product.columns = to_int(out.shape[1]);
  product.depth = to_int(conv_depth(weights));
  set_window(product, op.conv.axes(call.inputs[0].shape, weights));
  product.left = pixel_rows(call.inputs[0]);
  if (has_residual) product.residual = pixel_rows(call.inputs[3]);
  product.result = pixel_rows(out);
  product.arguments = {encoder.input(0), encoder.input(1), encoder.input(2),
                       has_residual ? encoder.input(3) : Argument{}, encoder.output(0)};
  return product;
}

class GatheredConv final : public ConvKernel {
 public:
  struct Weights {
    Shape shape;
    PackedColumns columns;
  };

  /// Without `weights`, they are computed. Without a `tile`, the sizes choose one.
  GatheredConv(ops::FusedConv op, Precision factors, std::optional<Weights> weights,
               const Tile* tile)
      : op_(std::move(op)), factors_(factors), weights_(std::move(weights)), tile_(tile) {}

  std::string_view name() const override { return "conv"; }
  bool has_packed(std::size_t input) const override { return input == 1 && weights_; }
  Halves reads_halves(std::size_t input) const override {
    return halves_in_product(factors_, input);
  }
  bool writes_halves() const override { return factors_ == Precision::Float16; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input != 1) return ConvKernel::needs_copy(input, view);
    const AxisOrder order = channels_last(view.rank());
    return view.permuted(order).is_dense() ? std::nullopt : std::optional(order);
  }

  double flop(const Call& call) const override {
    return product_flop(call.outputs[0].shape, conv_depth(weight_shape(call)));
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Shape& shape = weight_shape(call);
    Product product = conv_product(op_, shape, factors_, call, encoder);
    product.right = {static_cast<uint>(product.depth), 1, 0, 0};
    if (weights_) {
      product.right = weights_->columns.strides;
      product.arguments[kRightSlot] = weights_->columns.words;
    }
    const int64_t outputs = shape[0] / op_.conv.groups;
    product.columns = to_int(outputs);
    product.channels = to_divisor(shape[1]);
    product.batch = group_batch(
        op_.conv.groups,
        {shape[1] * channel_stride(product.left), outputs * product.right.column, outputs,
         outputs * channel_stride(product.residual), outputs * channel_stride(product.result)});
    if (tile_ != nullptr) {
      product.launch(encoder, {tile_, round_up(product.depth, kDepthBlock)});
    } else {
      product.launch(encoder);
    }
  }

 private:
  const Shape& weight_shape(const Call& call) const {
    return weights_ ? weights_->shape : call.inputs[1].shape;
  }

  ops::FusedConv op_;
  Precision factors_;
  std::optional<Weights> weights_;
  const Tile* tile_;
};

/// Its time goes into reading the picture, which may be stored as halves. The weights and the
/// arithmetic are float32 at any precision.
class DepthwiseConv final : public ConvKernel {
 public:
  DepthwiseConv(ops::FusedConv op, Shape shape, Precision factors, PackedColumns taps)
      : op_(std::move(op)), shape_(std::move(shape)), factors_(factors), taps_(std::move(taps)) {}

  std::string_view name() const override { return "conv depthwise"; }
  bool has_packed(std::size_t input) const override { return input == 1; }
  Halves reads_halves(std::size_t input) const override {
    return halves_in_product(factors_, input);
  }
  bool writes_halves() const override { return factors_ == Precision::Float16; }

  double flop(const Call& call) const override {
    return product_flop(call.outputs[0].shape, conv_depth(shape_));
  }

  void encode(const Call& call, Encoder& encoder) const override {
    Product product = conv_product(op_, shape_, Precision::Float32, call, encoder);
    product.right = taps_.strides;
    product.arguments[kRightSlot] = taps_.words;
    product.channels = to_divisor(op_.conv.groups);
    product.group_columns = to_divisor(shape_[0] / op_.conv.groups);
    const ConvAxis& down = product.down;
    const ConvAxis& across = product.across;
    product.line_tiles = to_divisor(ceil_divide(across.outputs.size, kDepthwisePixels));
    std::string variant = "conv_depthwise";
    if (product.group_columns.size == 1 && product.is_left_wide()) {
      const bool slides = std::cmp_equal(across.stride.size, across.dilation);
      variant = slides ? "conv_depthwise_sliding" : "conv_depthwise_wide";
      const std::string square =
          format("conv_depthwise_{}x{}_{}", down.taps.size, across.taps.size, across.stride.size);
      if (product.arguments[kLeftSlot].is_half && down.stride.size == across.stride.size &&
          down.dilation == 1 && across.dilation == 1 && encoder.driver().has(square)) {
        variant = square;
      }
    }
    const int64_t lines = product.rows / across.outputs.size;
    product.launch_by_fours(encoder, variant, lines * product.line_tiles.size);
  }

 private:
  ops::FusedConv op_;
  Shape shape_;
  Precision factors_;
  PackedColumns taps_;
};

KernelPtr lower_fused_conv(const ops::FusedConv& op, const Value& weights, Lowering& lowering,
                           const Tile* tile) {
  const Precision factors = factors_for(lowering);
  if (!weights.is_constant()) {
    return std::make_unique<GatheredConv>(op, factors, std::nullopt, tile);
  }
  if (weights.data.size() == 0) return nullptr;
  const Shape& shape = weights.data.shape();
  const int64_t depth = conv_depth(shape);
  if (shape[1] == 1 && op.conv.groups > 1 && depth <= kMostLoopedTaps) {
    const Strided by_tap = Strided::dense({shape[0], depth}).permuted({1, 0});
    auto taps = pack_columns(lowering, weights, "depthwise", by_tap, 1, Precision::Float32);
    return taps ? std::make_unique<DepthwiseConv>(op, shape, factors, *std::move(taps)) : nullptr;
  }
  const Strided by_output = Strided::dense(shape).permuted(channels_last(shape.size()));
  auto columns = pack_columns(lowering, weights, "conv", by_output, 1, factors);
  if (!columns) return nullptr;
  return std::make_unique<GatheredConv>(op, factors,
                                        GatheredConv::Weights{shape, *std::move(columns)}, tile);
}

}  // namespace

KernelPtr lower_conv(const Node& node, Lowering& lowering) {
  if (const auto* check = node.as<TileCheck>()) {
    return lower_fused_conv(check->conv, *node.inputs[1], lowering, &check->tile);
  }
  const auto* plain = node.as<ops::Conv>();
  const auto* fused = node.as<ops::FusedConv>();
  const auto* transposed = node.as<ops::ConvTranspose>();
  if (plain == nullptr && fused == nullptr && transposed == nullptr) return nullptr;
  const Value& weights = *node.inputs[1];
  if (weights.type != DataType::Float32 || !weights.shape || weights.rank() < 3 ||
      weights.rank() > 4) {
    return nullptr;
  }
  if (transposed != nullptr) return lower_transposed_conv(*transposed, weights, lowering);
  return lower_fused_conv(fused != nullptr ? *fused : ops::FusedConv(*plain, {}), weights, lowering,
                          nullptr);
}

}  // namespace ferrule::gpu
