// Depthwise convolutions of bytes. The input rows under a window are interleaved, so that a lane
// holds several taps of one channel, and one instruction multiplies and adds them.
#include <algorithm>
#include <cstring>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/byte_depthwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/bytes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Stacks = hn::Vec<Int32s>;

HWY_INLINE Stacks load_stacks(const float* from) { return hn::BitCast(Int32s(), load(from)); }

/// Adds the products of a lane's `kDepth` inputs and weights to its sum.
template <int kDepth>
HWY_INLINE Stacks add_products(Stacks sums, Stacks inputs, Stacks weights) {
  if constexpr (kDepth == 2) {
    return sums + hn::WidenMulPairwiseAdd(Int32s(), hn::BitCast(Int16s(), inputs),
                                          hn::BitCast(Int16s(), weights));
  }
  // The targets leave VNNI out, so that the compiler uses it nowhere else.
#if HWY_TARGET == HWY_AVX3 && defined(__GNUC__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
#elif HWY_TARGET == HWY_AVX2 && defined(__GNUC__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(inputs.raw), "x"(weights.raw));
#else
  sums = hn::SumOfMulQuadAccumulate(Int32s(), hn::BitCast(Uint8s(), inputs),
                                    hn::BitCast(hn::RebindToSigned<Uint8s>(), weights), sums);
#endif
  return sums;
}

/// Interleaves so many bytes of each row, where a null one is all zero points. It may write up to
/// a vector of bytes too many.
template <int kDepth>
HWY_INLINE void stack(const std::uint8_t* const (&rows)[kDepth], int64_t offset, int64_t length,
                      const Encoding& encoding, float* out) {
  const ByteVector padding = hn::Set(Uint8s(), static_cast<std::uint8_t>(encoding.zero));
  const ByteVector flip = hn::Set(Uint8s(), encoding.flip);
  const auto stack_at = [&](auto place) HWY_ATTR {
    ByteVector bytes[4] = {hn::Zero(Uint8s()), hn::Zero(Uint8s()), hn::Zero(Uint8s()),
                           hn::Zero(Uint8s())};
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      bytes[i * 4 / kDepth] =
          rows[i] == nullptr
              ? padding
              : to_block_order(hn::Xor(place.get(ByteSource{rows[i] + offset}), flip));
    }
    Stacks lanes[4];
    interleave(bytes[0], bytes[1], bytes[2], bytes[3], lanes);
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) {
      store(hn::BitCast(Floats(), lanes[i]), out + place.column + (i * kLanes));
    }
  };
  if (length < kVectorBytes) {
    stack_at(PartOfVector{0, 0, length});
    return;
  }
  // The last vector may overlap the one before it.
  const int64_t last = length - kVectorBytes;
  for (int64_t i = 0; i < last + kVectorBytes; i += kVectorBytes) {
    stack_at(WholeVector{0, std::min(i, last)});
  }
}

/// Fills the scratch memory with [layer][column][channel], padding and all.
template <int kDepth>
HWY_FLATTEN void stack_rows(const ByteDepthwise& job, int64_t columns) {
  const Picture<const std::uint8_t> in = job.input;
  const int64_t left = -job.x.pad;
  const int64_t begin = std::clamp<int64_t>(-left, 0, columns);
  const int64_t end = std::clamp(in.width - left, begin, columns);
  const int64_t together = in.pixel_stride == in.channels ? end - begin : 1;
  const Vector padding = hn::BitCast(
      Floats(), hn::Set(hn::RebindToUnsigned<Floats>(),
                        job.encoding.zero * (kDepth == 4 ? 0x0101'0101U : 0x0001'0001U)));
  float* out = job.scratch;
  const auto pad = [&](int64_t from, int64_t to) HWY_ATTR {
    for (int64_t i = from * in.channels; i < to * in.channels; i += kLanes) store(padding, out + i);
  };
  for (int64_t first = 0; first < job.y.kernel; first += kDepth, out += columns * in.channels) {
    const std::uint8_t* rows[kDepth];
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      const int64_t y = ((first + i) * job.y.dilation) - job.y.pad;
      rows[i] = first + i < job.y.kernel && y >= 0 && y < in.height ? in.at(y, 0) : nullptr;
    }
    pad(0, begin);
    for (int64_t x = begin; x < end; x += together) {
      stack<kDepth>(rows, (left + x) * in.pixel_stride, together * in.channels, job.encoding,
                    out + (x * in.channels));
    }
    pad(end, columns);
  }
}

/// Calls `write(results, pixel, channel)` for a vector of channels of four pixels at a time. The
/// last vector and the last pixels overlap those before them, if there are any. A `kWidth` of 0
/// stands for any.
template <int kDepth, int kWidth, class Write>
HWY_INLINE void sum_stacks(const ByteDepthwise& job, int64_t columns, const Write& write) {
  const int64_t channels = job.input.channels;
  const int64_t pixels = job.pixels;
  const int64_t layers = (job.y.kernel + kDepth - 1) / kDepth;
  const int64_t width = kWidth != 0 ? kWidth : job.x.kernel;
  const int64_t pixel_step = job.x.stride * channels;
  const int64_t tap_step = job.x.dilation * channels;
  const int64_t last_pixel = std::max<int64_t>(pixels - 4, 0);
  const Source weights = job.weights;
  const float* const scratch = job.scratch;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t c = std::max<int64_t>(std::min(next, channels - kLanes), 0);
    const Stacks start = load_stacks(weights[0] + c) * hn::Set(Int32s(), -job.encoding.zero);
    const Vector scale = load(job.scales + c) * splat(job.encoding.scale) * splat(job.factor);
    const Vector bias = load(job.bias + c) * splat(job.factor);
    for (int64_t first = 0; first < pixels; first += 4) {
      const int64_t pixel = std::min(first, last_pixel);
      Stacks sums[4] = {start, start, start, start};
      const float* weight = weights[1] + c;
      const float* layer = scratch + (pixel * pixel_step) + c;
      for (int64_t left = layers; left > 0; --left, layer += columns * channels) {
        const float* inputs = layer;
#pragma GCC unroll 5
        for (int64_t k = 0; k < width; ++k) {
          const Stacks taps = load_stacks(weight);
          FERRULE_UNROLL
          for (int i = 0; i < 4; ++i) {
            sums[i] = add_products<kDepth>(sums[i], load_stacks(inputs + (i * pixel_step)), taps);
          }
          advance(weight, weights.stride);
          advance(inputs, tap_step);
        }
      }
      Vector results[4];
      FERRULE_UNROLL
      for (int i = 0; i < 4; ++i) results[i] = fused(hn::ConvertTo(Floats(), sums[i]), scale, bias);
      write(results, pixel, c);
    }
  }
}

template <int kDepth, int kWidth>
HWY_NOINLINE void sum_to_bytes(const ByteDepthwise& job, int64_t columns) {
  const Narrowing narrow(job.levels);
  const ByteSink out = job.bytes;
  sum_stacks<kDepth, kWidth>(job, columns,
                             [&](const Vector(&steps)[4], int64_t pixel, int64_t c) HWY_ATTR {
                               FourQuarters{pixel, c}.put(from_block_order(narrow(steps)), out);
                             });
}

template <int kDepth>
HWY_NOINLINE void sum_to_floats(const ByteDepthwise& job, int64_t columns) {
  const Sink out = job.floats;
  const int64_t pixels = job.pixels;
  const int64_t channels = job.input.channels;
  sum_stacks<kDepth, 0>(job, columns,
                        [&](const Vector(&results)[4], int64_t pixel, int64_t c) HWY_ATTR {
                          FERRULE_UNROLL
                          for (int i = 0; i < 4; ++i) {
                            if (i < pixels) store(results[i], out[pixel + i] + c, channels);
                          }
                        });
}

template <int kDepth>
void convolve_bytes(const ByteDepthwise& job) {
  const int64_t columns = job.columns();
  stack_rows<kDepth>(job, columns);
  if (job.floats.data != nullptr) {
    sum_to_floats<kDepth>(job, columns);
  } else if (job.x.kernel == 3) {
    sum_to_bytes<kDepth, 3>(job, columns);
  } else {
    sum_to_bytes<kDepth, 0>(job, columns);
  }
}

}  // namespace

void add_byte_depthwise(Routines& routines) {
  routines.depthwise_pairs = convolve_bytes<2>;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (routines.name.ends_with("vnni")) routines.depthwise_quads = convolve_bytes<4>;
#endif
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
