// A convolution whose taps lie so far apart that they mostly read padding. Each tap is a product of
// its own, over just the part of the output where it reads the picture.
#include <algorithm>
#include <vector>

#include "cpu/simd/elementwise.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

/// The outputs along an axis for which a tap reads the input.
struct TapReach {
  TapReach(const ops::WindowAxis& axis, int64_t tap)
      : shift((tap * axis.dilation) - axis.pad_begin),
        first(std::max<int64_t>(-shift, 0)),
        count(std::min(axis.output, axis.input - shift) - first) {}

  int64_t shift;  ///< From an output to its input.
  int64_t first;
  int64_t count;
};

class ConvByTaps final : public ConvKernel {
 public:
  ConvByTaps(const ConvWeights& weights, Stream& stream)
      : ConvKernel(weights),
        matrix_{{stream.simd, outputs_}, inputs_},
        weights_(Floats::shared(weights.packed, weights.source, "tap by tap",
                                taps_ * matrix_.size(),
                                [&](float* out) { pack(weights.values, stream, out); })),
        bias_(Floats::padded(weights.bias, outputs_, outputs_)) {}

  std::string_view name() const override { return "conv by taps"; }

 private:
  void pack(const float* values, Stream& stream, float* out) const {
    stream.for_each(taps_ * matrix_.panels.count(), 0, [&](int64_t index, float* /*scratch*/) {
      const int64_t tap = index % taps_;
      pack_panel(stream.simd, {values + tap, taps_, inputs_ * taps_},
                 matrix_.at(out + (tap * matrix_.size())), index / taps_);
    });
  }

  /// Computes one panel's channels of some rows. Their sums gather in the output.
  void compute_band(const simd::Routines& simd, const Call& call,
                    const std::vector<ops::WindowAxis>& axes, int64_t item, Stretch rows,
                    int64_t panel) const {
    const auto in = picture<const float>(call.inputs[0], item);
    const simd::Sink out = pixel_rows<float>(call.outputs[0], item);
    const int64_t width = axes[1].output;
    const int64_t column = matrix_.panels.begin(panel);
    const int64_t channels = matrix_.panels.width(panel);
    const simd::Sink sums = out.from(rows.begin * width, column);
    for (int64_t pixel = 0; pixel < rows.size * width; ++pixel)
      std::copy_n(bias_.data() + column, channels, sums[pixel]);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const TapReach down(axes[0], tap / axes[1].kernel);
      const TapReach across(axes[1], tap % axes[1].kernel);
      const PackedMatrix matrix = matrix_.at(weights_.data() + (tap * matrix_.size()));
      const int64_t end = std::min(rows.end(), down.first + down.count);
      for (int64_t y = std::max(rows.begin, down.first); y < end && across.count > 0; ++y) {
        multiply(
            simd, across.count,
            {in.at(y + down.shift, across.first + across.shift), in.pixel_stride}, matrix,
            {matrix.panels.count(), matrix.panels.count(), panel},
            {.epilogue = {}, .out = out.from((y * width) + across.first), .accumulates = true});
      }
    }
    simd.elementwise.apply_epilogue(rows.size * width, channels, {sums.data, sums.stride},
                                    epilogue(call, item).from(rows.begin * width, column), sums);
  }

  void compute(const Call& call, Stream& stream) const override {
    constexpr int64_t kBandPixels = 400;
    const DenormalsFlushed flushed;
    const std::vector<ops::WindowAxis> axes = conv_.axes(call.inputs[0].shape, weight_shape_);
    const int64_t height = axes[0].output;
    const int64_t bands = ceil_divide(height, ceil_divide(kBandPixels, axes[1].output));
    const int64_t panels = matrix_.panels.count();
    stream.for_each(call.outputs[0].shape[0] * bands * panels, 0,
                    [&](int64_t index, float* /*scratch*/) {
                      compute_band(stream.simd, call, axes, index / panels / bands,
                                   {height, bands, index / panels % bands}, index % panels);
                    });
  }

  PackedMatrix matrix_;  // The sizes of each tap's.
  Floats weights_;
  Floats bias_;
};

}  // namespace

KernelPtr make_conv_by_taps(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<ConvByTaps>(weights, stream);
}

}  // namespace ferrule::cpu
