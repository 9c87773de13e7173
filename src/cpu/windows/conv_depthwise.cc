#include <algorithm>

#include "base/format.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

class DepthwiseConv final : public ConvKernel {
 public:
  DepthwiseConv(const ConvWeights& weights, const simd::Routines& simd)
      : ConvKernel(weights), weights_(weights, simd) {}

  std::string_view name() const override {
    return inputs_ == 1 ? "conv depthwise" : "conv small groups";
  }

 private:
  int64_t work_per_pixel() const { return weight_shape_[0] * inputs_ * 2; }

  /// Pictures that are one row high are cut along it.
  void compute_lines(const Call& call, const simd::Windows& all, Stream& stream) const {
    const int64_t width = all.output_width;
    const int64_t parts = std::min(width, stream.tasks_for(width * work_per_pixel()));
    stream.for_each(call.outputs[0].shape[0] * parts, 0, [&](int64_t index, float* /*scratch*/) {
      const int64_t item = index / parts;
      const Stretch pixels(width, parts, index % parts);
      simd::Windows part = in_picture(all, call, item);
      part.x.pad -= pixels.begin * part.x.stride;
      part.output_width = pixels.size;
      stream.simd.windows.depthwise({part, weights_.taps.data(), weights_.bias.data(), 0, 1,
                                     pixel_rows<float>(call.outputs[0], item).from(pixels.begin),
                                     epilogue(call, item).from(pixels.begin), inputs_});
    });
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    const int64_t height = slice_count(out) * picture<float>(out, 0).height;
    if (height == 1) {
      compute_lines(call, all, stream);
      return;
    }
    const int64_t work_per_row = all.output_width * work_per_pixel();
    stream.for_stretches(out.shape[0] * height, work_per_row, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t item = begin / height;
        const int64_t row = begin % height;
        const int64_t rows = std::min(height - row, end - begin);
        const int64_t pixel = row * all.output_width;
        stream.simd.windows.depthwise(
            {in_picture(all, call, item), weights_.taps.data(), weights_.bias.data(), row, rows,
             pixel_rows<float>(out, item).from(pixel), epilogue(call, item).from(pixel), inputs_});
        begin += rows;
      }
    });
  }

  DepthwiseWeights weights_;
};

Floats pack_depthwise(const ConvWeights& weights, const simd::Routines& simd) {
  const int64_t channels = weights.shape[0];
  const int64_t depth = element_count(std::span(weights.shape).subspan(1));
  const int64_t padded = round_up(channels, simd.lanes);
  const auto pack = [&](float* out) {
    std::fill_n(out, depth * padded, 0.0F);
    simd.moves.transpose(channels, depth, {weights.values, depth}, {out, padded});
  };
  return Floats::shared(weights.packed, weights.source, format("depthwise by {}", depth),
                        depth * padded, pack);
}

}  // namespace

DepthwiseWeights::DepthwiseWeights(const ConvWeights& weights, const simd::Routines& simd)
    : taps(pack_depthwise(weights, simd)),
      bias(Floats::padded(weights.bias, weights.shape[0], round_up(weights.shape[0], simd.lanes))) {
}

KernelPtr make_depthwise_conv(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<DepthwiseConv>(weights, stream.simd);
}

}  // namespace ferrule::cpu
