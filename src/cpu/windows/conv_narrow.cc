#include "cpu/simd/windows.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

class NarrowConvKernel final : public ConvKernel {
 public:
  NarrowConvKernel(const ConvWeights& weights, Stream& stream)
      : ConvKernel(weights),
        matrices_(weights, Format::Floats, nullptr, stream),
        zeros_(Floats::padded(nullptr, 0, conv_.groups * inputs_)) {}

  std::string_view name() const override { return "conv narrow"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    const int64_t pixels = element_count(std::span(out.shape).subspan(2));
    const PackedMatrix first = matrices_[0];
    const int64_t work_per_tile = conv_.groups * first.size() * kWholeTiles / 12;
    const int64_t tiles = ceil_divide(pixels, kWholeTiles);
    stream.for_stretches(
        out.shape[0] * tiles, std::min<int64_t>(work_per_tile, 1 << 20),
        [&](int64_t begin, int64_t end) {
          while (begin < end) {
            const int64_t item = begin / tiles;
            const int64_t count = std::min(end, (item + 1) * tiles) - begin;
            const int64_t pixel = begin % tiles * kWholeTiles;
            stream.simd.windows.narrow_conv(
                {in_picture(all, call, item), conv_.groups, outputs_, first.data, first.bias,
                 zeros_.data(), pixel, std::min(count * kWholeTiles, pixels - pixel),
                 pixel_rows<float>(out, item).from(pixel), epilogue(call, item).from(pixel)});
            begin += count;
          }
        });
  }

  GroupMatrices matrices_;
  Floats zeros_;
};

}  // namespace

KernelPtr make_narrow_conv(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<NarrowConvKernel>(weights, stream);
}

}  // namespace ferrule::cpu
