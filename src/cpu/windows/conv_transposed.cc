// ConvTranspose, a stretch of an output row at a time: the input rows that reach it are multiplied
// by their taps' weights, and each output pixel then sums the products that fall on it.
#include <algorithm>

#include "base/format.h"
#include "cpu/products/product.h"
#include "cpu/simd/elementwise.h"
#include "cpu/windows/pictures.h"
#include "ops/windows/conv.h"

namespace ferrule::cpu {
namespace {

/// The input position that tap `k` takes to an output position, or -1. The axis is that of the Conv
/// that this is the transpose of.
int64_t source_of(const ops::WindowAxis& axis, int64_t output, int64_t k) {
  const int64_t spread = output + axis.pad_begin - (k * axis.dilation);
  const bool hits = spread >= 0 && spread % axis.stride == 0 && spread / axis.stride < axis.output;
  return hits ? spread / axis.stride : -1;
}

class TransposedConv final : public PictureKernel {
 public:
  TransposedConv(const Node& node, const ops::ConvTranspose& op, const Lowering& lowering)
      : op_(op),
        shape_(node.inputs[1]->data.shape()),
        kernel_height_(shape_.size() == 4 ? shape_[2] : 1),
        matrix_{{lowering.stream.simd, shape_.back() * shape_[1]}, shape_[0] / op.groups},
        weights_(Floats::shared(
            lowering.packed, node.inputs[1], format("{} groups transposed", op.groups),
            op.groups * kernel_height_ * matrix_.size(),
            [&](float* out) { pack(lowering.stream.simd, constant_floats(node.inputs[1]), out); })),
        bias_(Floats::padded(constant_floats(node.inputs[2]), op.groups * shape_[1],
                             op.groups * shape_[1])) {}

  std::string_view name() const override { return "conv transposed"; }
  bool has_packed(std::size_t input) const override { return input > 0; }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.inputs[0].shape)) *
           static_cast<double>(kernel_height_ * matrix_.panels.columns());
  }

 private:
  /// From [input][output][y][x], each group's y becomes a matrix of [input][x][output].
  void pack(const simd::Routines& simd, const float* weights, float* out) const {
    const Strided taps = Strided::dense({shape_[0], shape_[1], kernel_height_, shape_.back()});
    const Floats matrix(matrix_.depth * matrix_.panels.columns());
    for (int64_t index = 0; index < op_.groups * kernel_height_; ++index) {
      const Strided row = taps.sliced(0, index / kernel_height_ * matrix_.depth, matrix_.depth)
                              .sliced(2, index % kernel_height_, 1)
                              .permuted({2, 0, 3, 1});
      copy_strided(sizeof(float), weights, row, matrix.data(), Strided::dense(row.shape));
      const PackedMatrix packed{matrix_.panels, matrix_.depth, out + (index * matrix_.size())};
      for (int64_t panel = 0; panel < matrix_.panels.count(); ++panel) {
        pack_panel(simd, {matrix.data(), matrix_.panels.columns()}, packed, panel);
      }
    }
  }

  PackedMatrix of_row(int64_t group, int64_t y) const {
    return {matrix_.panels, matrix_.depth,
            weights_.data() + (((group * kernel_height_) + y) * matrix_.size())};
  }

  /// Sums each of some output pixels from `products`: [layers][input pixel][x][output channel].
  void sum_taps(const simd::Routines& simd, const ops::WindowAxis& across, Stretch pixels,
                int64_t first_input, simd::Source products, int64_t layers, const float* bias,
                simd::Sink out) const {
    simd.elementwise.apply_epilogue(pixels.size, shape_[1], {bias, 0}, {}, out.from(pixels.begin));
    for (int64_t k = 0; k < across.kernel; ++k) {
      // Tap k takes input i to the output at `i * stride + offset`.
      const int64_t offset = (k * across.dilation) - across.pad_begin;
      const int64_t begin = std::max<int64_t>(ceil_divide(pixels.begin - offset, across.stride), 0);
      const int64_t end =
          std::min(ceil_divide(pixels.end() - offset, across.stride), across.output);
      for (int64_t layer = 0; begin < end && layer < layers; ++layer) {
        const simd::Sink sums{out[(begin * across.stride) + offset],
                              end - begin > 1 ? across.stride * out.stride : 0};
        const simd::Source terms{products[layer], across.kernel * shape_[1]};
        simd.elementwise.apply_epilogue(end - begin, shape_[1],
                                        terms.from(begin - first_input, k * shape_[1]),
                                        {.residual = {sums.data, sums.stride}}, sums);
      }
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const auto axes = two_axes(op_.axes(call.inputs[0].shape, shape_));
    const ops::WindowAxis& down = axes[0];
    const ops::WindowAxis& across = axes[1];
    const int64_t columns = matrix_.panels.columns();
    const int64_t reach = (across.kernel - 1) * across.dilation;
    const int64_t parts = ceil_divide(ceil_divide(across.input, across.stride), 4 * kWholeTiles);
    const int64_t most_inputs =
        std::min(((ceil_divide(across.input, parts) + reach) / across.stride) + 1, across.output);
    const int64_t layer_size = checked_multiply(most_inputs, columns);

    const auto run_task = [&](int64_t index, float* scratch) {
      const int64_t group = index % op_.groups;
      index /= op_.groups;
      const int64_t item = index / parts / down.input;
      const int64_t y = index / parts % down.input;
      const Stretch pixels(across.input, parts, index % parts);
      const int64_t first =
          std::max<int64_t>(ceil_divide(pixels.begin + across.pad_begin - reach, across.stride), 0);
      const int64_t end = std::min(
          floor_divide(pixels.end() - 1 + across.pad_begin, across.stride) + 1, across.output);
      const auto in = picture<const float>(call.inputs[0], item);
      const auto out = picture<float>(call.outputs[0], item);
      int64_t layers = 0;
      for (int64_t k = 0; k < down.kernel && first < end; ++k) {
        const int64_t source = source_of(down, y, k);
        if (source < 0) continue;
        multiply(stream.simd, end - first,
                 {in.at(source, first) + (group * matrix_.depth), in.pixel_stride},
                 of_row(group, k), matrix_.panels.all(),
                 {{}, {scratch + (layers++ * layer_size), columns}});
      }
      sum_taps(stream.simd, across, pixels, first, {scratch, layer_size}, layers,
               bias_.data() + (group * shape_[1]),
               {out.at(y, 0) + (group * shape_[1]), out.pixel_stride});
    };
    stream.for_each(call.outputs[0].shape[0] * down.input * parts * op_.groups,
                    checked_multiply(down.kernel, layer_size), run_task);
  }

  ops::ConvTranspose op_;
  Shape shape_;
  int64_t kernel_height_;
  PackedMatrix matrix_;  // The sizes of each kernel row's.
  Floats weights_;
  Floats bias_;
};

}  // namespace

KernelPtr lower_transposed_conv(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::ConvTranspose>();
  if (op == nullptr || !has_constant_weights(node) || !is_picture(*node.inputs[1])) {
    return nullptr;
  }
  return std::make_unique<TransposedConv>(node, *op, lowering);
}

}  // namespace ferrule::cpu
