#include "cpu/windows/point_sampler.h"

#include "cpu/simd/moves.h"
#include "cpu/simd/windows.h"
#include "ops/elements.h"

namespace ferrule::cpu {
namespace {

/// Fewer channels are quicker one at a time.
constexpr int64_t kLeastVectorChannels = 4;

}  // namespace

Operand for_sampling(Stream& stream, const Operand& x, double pixels_read) {
  const int64_t size = element_count(x.shape);
  const int64_t channels = x.shape[1];
  if (channels < kLeastVectorChannels || x.strides[1] == 1 ||
      2 * pixels_read * static_cast<double>(channels) < static_cast<double>(size)) {
    return x;
  }
  Operand staged{Strided::dense(x.shape, channels_last(x.rank())), x.type,
                 reinterpret_cast<std::byte*>(stream.staging(size))};
  copy(stream, x, staged);
  return staged;
}

PointSampler::PointSampler(const simd::Routines& simd, simd::Combiner combiner, const Operand& x,
                           int64_t point_stride, int64_t channel_stride)
    : simd_(simd),
      x_(x),
      point_stride_(point_stride),
      channel_stride_(channel_stride),
      table_(combiner) {
  table_.bounds.reserve(kMostPoints + 1);
  table_.taps.reserve(8 * kMostPoints);
}

void PointSampler::start(int64_t index, float* out) {
  flush();
  picture_ = x_.first<float>() + (index * x_.strides[0]);
  out_ = out;
  done_ = 0;
}

void PointSampler::flush() {
  if (table_.outputs() == 0) return;
  out_ += done_ * point_stride_;
  const bool has_vectors = x_.shape[1] >= kLeastVectorChannels && x_.strides[1] == 1;
  has_vectors ? combine_channels() : combine_planes();
  done_ = table_.outputs();
  table_.bounds.resize(1);
  table_.taps.clear();
}

void PointSampler::combine_channels() {
  const int64_t channels = x_.shape[1];
  const int64_t count = table_.outputs();
  simd::Sink sink{out_, point_stride_};
  if (channel_stride_ != 1) {
    if (std::ssize(points_) < count * channels) points_.resize(count * channels);
    sink = {points_.data(), channels};
  }
  simd_.windows.sampling.combine_rows({.combiner = table_.combiner,
                                       .outputs = count,
                                       .bounds = table_.bounds.data(),
                                       .taps = table_.taps.data(),
                                       .divisors = nullptr,
                                       .length = channels,
                                       .out = sink,
                                       .in = picture_,
                                       .in_stride = 1});
  if (channel_stride_ == 1) return;
  simd_.moves.copy(sizeof(float), channels, count,
                   {reinterpret_cast<const std::byte*>(sink.data), 1, channels},
                   {reinterpret_cast<std::byte*>(out_), channel_stride_, point_stride_});
}

void PointSampler::combine_planes() const {
  const bool adds = table_.combiner == simd::Combiner::Sum;
  for (int64_t c = 0; c < x_.shape[1]; ++c) {
    const float* const plane = picture_ + (c * x_.strides[1]);
    for (int64_t point = 0; point < table_.outputs(); ++point) {
      const auto taps = table_.taps_of(point);
      float result = 0;
      if (adds) {
        for (const simd::SampleTap& tap : taps) result += tap.weight * plane[tap.index];
      } else if (!taps.empty()) {
        result = taps[0].weight * plane[taps[0].index];
        for (const simd::SampleTap& tap : taps)
          result = ops::larger(result, tap.weight * plane[tap.index]);
      }
      out_[(c * channel_stride_) + (point * point_stride_)] = result;
    }
  }
}

}  // namespace ferrule::cpu
