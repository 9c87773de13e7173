// Groups that are narrower than a vector are computed several at a time, as one group whose weights
// are zero between them. Those zeros would carry a NaN or an infinity from one group to the others,
// so an input that has one goes group by group.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/simd/reductions.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

Tensor bundle_groups(const ConvWeights& weights, int64_t count) {
  const int64_t outputs = weights.shape[0] / weights.op.conv.groups;
  const int64_t depth = element_count(std::span(weights.shape).subspan(1));
  Shape shape = weights.shape;
  shape[1] *= count;
  Tensor bundled(DataType::Float32, shape);
  for (int64_t output = 0; output < shape[0]; ++output) {
    const int64_t place = (output * count) + (output / outputs % count);
    std::copy_n(weights.values + (output * depth), depth, &bundled.data<float>()[place * depth]);
  }
  return bundled;
}

/// It may also deny that of numbers whose sums overflow.
bool is_all_finite(const Operand& x, Stream& stream) {
  if (element_count(x.shape) == 0) return true;
  const int64_t height = picture<const float>(x, 0).height;
  const int64_t slices = slice_count(x);
  std::atomic<bool> is_finite = true;
  stream.for_each(x.shape[0] * slices * height, x.shape[1] + 1, [&](int64_t line, float* sums) {
    const auto in = picture<const float>(x, line / height / slices, line / height % slices);
    float* const total = sums + in.channels;
    stream.simd.reductions.fold_columns(simd::Fold::Sum, in.width, in.channels,
                                        {in.at(line % height, 0), in.pixel_stride}, sums);
    stream.simd.reductions.fold_rows(simd::Fold::Sum, 1, in.channels, {sums}, {total});
    if (!std::isfinite(*total)) is_finite = false;
  });
  return is_finite;
}

class BundledConv final : public ConvKernel {
 public:
  BundledConv(const ConvWeights& weights, int64_t count, Stream& stream) : ConvKernel(weights) {
    const ops::FusedConv fewer({conv_.window, conv_.groups / count}, epilogue_);
    const Tensor bundled = bundle_groups(weights, count);
    bundled_ = make_exact_conv({fewer, bundled.shape(), bundled.data<float>().data(), weights.bias,
                                weights.source, weights.packed},
                               stream);
    const SecondForm second(weights.packed);
    apart_ = make_exact_conv(weights, stream);
  }

  std::string_view name() const override { return "conv bundled groups"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    (is_all_finite(call.inputs[0], stream) ? bundled_ : apart_)->run(call, stream);
  }

  KernelPtr bundled_;
  KernelPtr apart_;
};

}  // namespace

KernelPtr make_bundled_conv(const ConvWeights& weights, int64_t count, Stream& stream) {
  return std::make_unique<BundledConv>(weights, count, stream);
}

}  // namespace ferrule::cpu
