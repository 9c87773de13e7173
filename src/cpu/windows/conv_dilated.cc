// A dilated 3×3 convolution by Winograd's algorithm. The pixels that lie a dilation apart make
// small pictures, on each of which the window is an ordinary one. Those are laid side by side, as a
// mosaic.
#include <algorithm>
#include <string>
#include <vector>

#include "base/format.h"
#include "cpu/simd/elementwise.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

/// One axis of a mosaic. It has a piece for each phase of the output.
struct MosaicAxis {
  static constexpr int64_t kPadding = -1;

  explicit MosaicAxis(const ops::WindowAxis& axis) : dilation(axis.dilation) {
    for (int64_t phase = 0; phase < std::min(dilation, axis.output); ++phase) {
      const auto source = [&](int64_t step) {
        const int64_t at = phase - axis.pad_begin + (step * dilation);
        return at >= 0 && at < axis.input ? at : kPadding;
      };
      // Neighbouring pieces share their padding.
      if (!sources.empty() && sources.back() == source(0)) sources.pop_back();
      starts.push_back(size());
      for (int64_t step = 0; step < ceil_divide(axis.output - phase, dilation) + 2; ++step)
        sources.push_back(source(step));
    }
  }

  int64_t size() const { return std::ssize(sources); }

  /// Where a position of the output lies in the mosaic's.
  int64_t place(int64_t output) const { return starts[output % dilation] + (output / dilation); }

  int64_t dilation;
  std::vector<int64_t> sources;  ///< The position in the input, for each in the mosaic.
  std::vector<int64_t> starts;
};

class DilatedConv final : public ConvKernel {
 public:
  DilatedConv(const ConvWeights& weights, const simd::Winograd& winograd, Format format,
              Stream& stream)
      : ConvKernel(weights),
        on_mosaic_(make_winograd_conv({{{{}, conv_.groups}, {}},
                                       weights.shape,
                                       weights.values,
                                       weights.bias,
                                       weights.source,
                                       weights.packed,
                                       weights.allows_shorts},
                                      winograd, format, stream)),
        name_(ferrule::format("{} dilated", on_mosaic_->name())) {}

  std::string_view name() const override { return name_; }

 private:
  static Operand picture_at(float* data, int64_t channels, int64_t height, int64_t width) {
    return {Strided::dense({1, channels, height, width}, channels_last(4)), DataType::Float32,
            reinterpret_cast<std::byte*>(data)};
  }

  static void assemble(Stream& stream, const simd::Picture<const float>& in, const MosaicAxis& down,
                       const MosaicAxis& across, float* mosaic) {
    const int64_t row_floats = across.size() * in.channels;
    stream.for_stretches(down.size(), row_floats, [&](int64_t begin, int64_t end) {
      float* to = mosaic + (begin * row_floats);
      for (const int64_t y : std::span(down.sources).subspan(begin, end - begin)) {
        for (const int64_t x : across.sources) {
          to = y == MosaicAxis::kPadding || x == MosaicAxis::kPadding
                   ? std::fill_n(to, in.channels, 0.0F)
                   : std::copy_n(in.at(y, x), in.channels, to);
        }
      }
    });
  }

  /// Takes the sums to their places in the output, through the epilogue.
  void take_apart(Stream& stream, const Call& call, int64_t item, const MosaicAxis& down,
                  const MosaicAxis& across, const simd::Picture<const float>& sums) const {
    const Operand& y = call.outputs[0];
    const int64_t width = y.shape[3];
    const int64_t step = std::min(across.dilation, width);
    stream.for_stretches(y.shape[2], width * sums.channels, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t phase = 0; phase < step; ++phase) {
          simd::Epilogue after = epilogue(call, item).from((row * width) + phase, 0);
          simd::Sink out = pixel_rows<float>(y, item).from((row * width) + phase);
          after.residual.stride *= step;
          out.stride *= step;
          stream.simd.elementwise.apply_epilogue(
              ceil_divide(width - phase, step), sums.channels,
              {sums.at(down.place(row), across.place(phase)), sums.pixel_stride}, after, out);
        }
      }
    });
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& x = call.inputs[0];
    const std::vector<ops::WindowAxis> axes = conv_.axes(x.shape, weight_shape_);
    const MosaicAxis down(axes[0]);
    const MosaicAxis across(axes[1]);
    const int64_t pixels = checked_multiply(down.size(), across.size());
    const int64_t outputs = weight_shape_[0];
    const Operand mosaic = picture_at(stream.staging(checked_multiply(pixels, x.shape[1])),
                                      x.shape[1], down.size(), across.size());
    const Operand sums = picture_at(stream.shared_scratch(checked_multiply(pixels, outputs)),
                                    outputs, down.size() - 2, across.size() - 2);
    for (int64_t item = 0; item < x.shape[0]; ++item) {
      assemble(stream, picture<const float>(x, item), down, across, mosaic.first<float>());
      on_mosaic_->run({{mosaic, {}, {}}, {sums}}, stream);
      take_apart(stream, call, item, down, across, picture<const float>(sums, 0));
    }
  }

  KernelPtr on_mosaic_;
  std::string name_;
};

}  // namespace

KernelPtr make_dilated_conv(const ConvWeights& weights, const simd::Winograd& winograd,
                            Format format, Stream& stream) {
  return std::make_unique<DilatedConv>(weights, winograd, format, stream);
}

}  // namespace ferrule::cpu
