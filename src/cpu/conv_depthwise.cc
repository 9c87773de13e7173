#include <algorithm>

#include "cpu/conv.h"

namespace ferrule::cpu {
namespace {

class DepthwiseConv final : public ConvKernel {
 public:
  DepthwiseConv(const ConvWeights& weights, const simd::Routines& simd)
      : ConvKernel(weights),
        weights_(Floats::padded(weights.bias, conv_.groups,
                                (1 + taps_) * round_up(conv_.groups, simd.lanes))) {
    const int64_t padded = round_up(conv_.groups, simd.lanes);
    simd.transpose(conv_.groups, taps_, {weights.values, taps_},
                   {weights_.data() + padded, padded});
  }

  std::string_view name() const override { return "conv depthwise"; }

 private:
  /// Pictures that are one row high are cut along it.
  void compute_lines(const Call& call, const simd::Windows& all, Stream& stream) const {
    const int64_t width = all.output_width;
    const int64_t parts = std::min(width, stream.tasks_for(width * conv_.groups * 2));
    stream.for_each(call.outputs[0].shape[0] * parts, 0, [&](int64_t index, float* /*scratch*/) {
      const int64_t item = index / parts;
      const Stretch pixels(width, parts, index % parts);
      simd::Windows part = in_picture(all, call, item);
      part.x.pad -= pixels.begin * part.x.stride;
      part.output_width = pixels.size;
      stream.simd.depthwise({part, weights_.data(), 0, 1,
                             pixel_rows<float>(call.outputs[0], item).from(pixels.begin),
                             finish(call, item).from(pixels.begin)});
    });
  }

  void compute(const Call& call, Stream& stream) const override {
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    const int64_t height = picture<float>(out, 0).height;
    if (height == 1) {
      compute_lines(call, all, stream);
      return;
    }
    const int64_t work_per_row = all.output_width * conv_.groups * 2;
    stream.for_stretches(out.shape[0] * height, work_per_row, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t item = begin / height;
        const int64_t row = begin % height;
        const int64_t rows = std::min(height - row, end - begin);
        const int64_t pixel = row * all.output_width;
        stream.simd.depthwise({in_picture(all, call, item), weights_.data(), row, rows,
                               pixel_rows<float>(out, item).from(pixel),
                               finish(call, item).from(pixel)});
        begin += rows;
      }
    });
  }

  Floats weights_;
};

}  // namespace

KernelPtr make_depthwise_conv(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<DepthwiseConv>(weights, stream.simd);
}

}  // namespace ferrule::cpu
