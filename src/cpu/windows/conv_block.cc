// A ConvBlock, a band of rows at a time, so that the wide tensors stay in the cache.
#include "ops/windows/conv_block.h"

#include <algorithm>
#include <optional>

#include "cpu/products/product.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

using ops::ConvBlock;

class ConvBlockKernel final : public PictureKernel {
 public:
  ConvBlockKernel(const Node& node, const ConvBlock& op, const Lowering& lowering)
      : op_(op),
        shape_(node.inputs[ConvBlock::kDepthwise]->data.shape()),
        depthwise_(conv_weights(node, op.depthwise, ConvBlock::kDepthwise, lowering),
                   lowering.stream.simd) {
    const auto pack = [&](std::optional<GroupMatrices>& to, const ConvWeights& weights) {
      to.emplace(weights, weights.format(), nullptr, lowering.stream);
      encoded_floats_ = std::max(encoded_floats_, scratch_to_encode((*to)[0], kTogether));
    };
    if (op.expand) pack(expand_, conv_weights(node, *op.expand, ConvBlock::kExpand, lowering));
    if (op.project) pack(project_, conv_weights(node, *op.project, ConvBlock::kProject, lowering));
  }

  std::string_view name() const override {
    return encoded_floats_ > 0 ? "conv block int16" : "conv block";
  }
  bool has_packed(std::size_t input) const override { return input > ConvBlock::kResidual; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& view) const override {
    return has_pixel_rows(view) ? std::nullopt : std::optional(channels_last(view.rank()));
  }

  double flop(const Call& call) const override {
    const Shape& out = call.outputs[0].shape;
    const auto count = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
    const double per_channel = (expand_ ? count(call.inputs[0].shape) : 0) +
                               (project_ ? count(out) : 0) +
                               count({out[0], out[2], out[3]}) * count({shape_[2], shape_[3]});
    return 2 * per_channel * static_cast<double>(shape_[0]);
  }

 private:
  static constexpr int64_t kTogether = 5 * kWholeTiles;

  /// The rows of the expanded picture that a task holds.
  struct HeldRows {
    float* data;
    int64_t top = 0;
    int64_t bottom = 0;
  };

  static void multiply_pixels(const simd::Routines& simd, const GroupMatrices& weights,
                              int64_t pixels, simd::Source in, const simd::Epilogue& epilogue,
                              simd::Sink out, float* scratch) {
    const int64_t blocks = ceil_divide(pixels, kTogether);
    for (int64_t index = 0; index < blocks; ++index) {
      const Stretch block(pixels, blocks, index);
      multiply_floats(simd, block.size, in.from(block.begin), weights[0], weights[0].panels.all(),
                      Results{epilogue, out}.from(block.begin), scratch);
    }
  }

  /// Expands what `band` reads and is not yet held, and returns the windows over the held rows.
  simd::Windows expand_for(const simd::Routines& simd, simd::Source x, simd::Windows windows,
                           Stretch band, HeldRows& held, float* scratch) const {
    const simd::Slide& y = windows.y;
    simd::Picture<const float>& wide = windows.input;
    const auto clamped = [&](int64_t row) { return std::clamp<int64_t>(row, 0, wide.height); };
    const int64_t top = clamped((band.begin * y.stride) - y.pad);
    const int64_t bottom =
        clamped(((band.end() - 1) * y.stride) - y.pad + ((y.kernel - 1) * y.dilation) + 1);
    const int64_t kept = std::max<int64_t>(held.bottom - top, 0);
    if (kept > 0 && top > held.top) {
      const float* from = held.data + ((top - held.top) * wide.row_stride);
      std::copy(from, from + (kept * wide.row_stride), held.data);
    }
    multiply_pixels(simd, *expand_, (bottom - top - kept) * wide.width,
                    x.from((top + kept) * wide.width), {op_.expand->epilogue.before},
                    {held.data + (kept * wide.row_stride), wide.pixel_stride}, scratch);
    held = {held.data, top, bottom};
    wide.data = held.data;
    wide.height = bottom - top;
    windows.y.pad += top;
    return windows;
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& x = call.inputs[0];
    const Operand& out = call.outputs[0];
    const int64_t channels = shape_[0];
    const auto axes =
        op_.depthwise.conv.axes({x.shape[0], channels, x.shape[2], x.shape[3]}, shape_);
    const ops::WindowAxis& down = axes[0];
    const ops::WindowAxis& across = axes[1];
    const int64_t pixel_stride = round_up(channels, stream.simd.lanes);
    const int64_t wide_row = expand_ ? checked_multiply(across.input, pixel_stride) : 0;
    const int64_t filtered_row = project_ ? checked_multiply(across.output, pixel_stride) : 0;

    // Rows that two bands share are moved, and those that two tasks share are expanded twice.
    constexpr int64_t kBandFloats = 64'000;
    const int64_t reach = (down.kernel - 1) * down.dilation;
    const int64_t step = std::min(down.stride, down.input);
    const int64_t band_rows = std::min(
        std::max<int64_t>(kBandFloats / (checked_multiply(step, wide_row) + filtered_row + 1),
                          expand_ ? 2 : 1),
        down.output);
    const int64_t wide_floats = checked_multiply(
        std::min(((band_rows - 1) * down.stride) + reach + 1, down.input), wide_row);
    const int64_t parts = std::min(
        ceil_divide(stream.threads() == 1 ? 1 : 2 * stream.threads(), out.shape[0]), down.output);

    const auto run_task = [&](int64_t index, float* scratch) {
      const int64_t item = index / parts;
      const Stretch rows(down.output, parts, index % parts);
      simd::Windows windows{picture<const float>(x, item),
                            {down.kernel, down.stride, down.dilation, down.pad_begin},
                            {across.kernel, across.stride, across.dilation, across.pad_begin},
                            across.output};
      if (expand_)
        windows.input = {nullptr, down.input, across.input, channels, wide_row, pixel_stride};
      HeldRows held{scratch + encoded_floats_};
      const simd::Sink filtered{held.data + wide_floats, pixel_stride};
      const int64_t bands = ceil_divide(rows.size, band_rows);
      for (int64_t number = 0; number < bands; ++number) {
        Stretch band(rows.size, bands, number);
        band.begin += rows.begin;
        const int64_t pixel = band.begin * across.output;
        const simd::Sink sink = pixel_rows<float>(out, item).from(pixel);
        stream.simd.windows.depthwise(
            {expand_ ? expand_for(stream.simd, pixel_rows<const float>(x, item), windows, band,
                                  held, scratch)
                     : windows,
             depthwise_.taps.data(),
             depthwise_.bias.data(),
             band.begin,
             band.size,
             project_ ? filtered : sink,
             {op_.depthwise.epilogue.before}});
        if (!project_) continue;
        const simd::Epilogue epilogue =
            with_residual(op_.project->epilogue,
                          pixel_rows<const float>(call.inputs[ConvBlock::kResidual], item));
        multiply_pixels(stream.simd, *project_, band.size * across.output,
                        {filtered.data, pixel_stride}, epilogue.from(pixel), sink, scratch);
      }
    };
    stream.for_each(
        out.shape[0] * parts,
        checked_add(encoded_floats_ + wide_floats, checked_multiply(band_rows, filtered_row)),
        run_task);
  }

  ConvBlock op_;
  Shape shape_;  // Of the depthwise weights.
  DepthwiseWeights depthwise_;
  std::optional<GroupMatrices> expand_;
  std::optional<GroupMatrices> project_;
  int64_t encoded_floats_ = 0;
};

}  // namespace

KernelPtr lower_conv_block(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ConvBlock>();
  return op != nullptr ? std::make_unique<ConvBlockKernel>(node, *op, lowering) : nullptr;
}

}  // namespace ferrule::cpu
