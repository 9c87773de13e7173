// Depthwise convolutions of bytes. The input rows under a window are interleaved, so that a lane
// holds several taps of one channel, and one instruction multiplies and adds them.
#include <algorithm>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/byte_depthwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/bytes-inl.h"
#include "cpu/simd/dots-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Stacks = hn::Vec<Int32s>;

HWY_INLINE Stacks load_stacks(const float* from) { return hn::BitCast(Int32s(), load(from)); }

/// What comes off each input.
constexpr int input_offset(int depth) { return depth == 4 ? kQuadOffset : 0; }

/// Adds the products of a lane's `kDepth` inputs and weights to its sum.
template <int kDepth>
HWY_INLINE Stacks add_products(Stacks sums, Stacks inputs, Stacks weights) {
  Vector words = as_floats(sums);
  kDepth == 4 ? add_quad_products(words, as_floats(inputs), as_floats(weights))
              : add_pair_products<false>(words, as_floats(inputs), as_floats(weights));
  return as_integers(words);
}

/// Interleaves so many bytes of each row, where a null one is all zero points. It may write up to
/// a vector of bytes too many.
template <int kDepth>
HWY_INLINE void stack(const std::uint8_t* const (&rows)[kDepth], int64_t offset, int64_t length,
                      const Encoding& encoding, float* out) {
  const auto padding = hn::Set(Uint8s(), static_cast<std::uint8_t>(encoding.zero ^ encoding.flip));
  const bool flips = encoding.flip != input_offset(kDepth);
  const auto stack_at = [&](auto place) HWY_ATTR {
    ByteVector bytes[4] = {hn::Zero(Uint8s()), hn::Zero(Uint8s()), hn::Zero(Uint8s()),
                           hn::Zero(Uint8s())};
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      ByteVector& row = bytes[i * 4 / kDepth];
      row = rows[i] == nullptr ? padding : to_block_order(place.get(ByteSource{rows[i] + offset}));
    }
    if (flips) {
      FERRULE_UNROLL
      for (int i = 0; i < 4; i += 4 / kDepth) bytes[i] = hn::Xor(bytes[i], hn::Set(Uint8s(), 128));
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
HWY_NOINLINE HWY_FLATTEN void stack_rows(const ByteDepthwise& job) {
  const int64_t columns = job.columns();
  const Picture<const std::uint8_t> in = job.input;
  const int64_t left = -job.x.pad;
  const int64_t begin = std::clamp<int64_t>(-left, 0, columns);
  const int64_t end = std::clamp(in.width - left, begin, columns);
  const int64_t together = in.pixel_stride == in.channels ? end - begin : 1;
  const Vector padding = hn::BitCast(
      Floats(),
      hn::Set(hn::RebindToUnsigned<Floats>(), (job.encoding.zero ^ input_offset(kDepth)) *
                                                  (kDepth == 4 ? 0x0101'0101U : 0x0001'0001U)));
  float* out = job.scratch;
  const auto pad = [&](int64_t from, int64_t to) HWY_ATTR {
    for (int64_t i = from * in.channels; i < to * in.channels; i += kLanes) store(padding, out + i);
  };
  for (int64_t first = 0; first < job.fresh_rows; first += kDepth, out += columns * in.channels) {
    const std::uint8_t* rows[kDepth];
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      const int64_t y = ((first + i) * job.y.dilation) - job.y.pad;
      rows[i] = first + i < job.fresh_rows && y >= 0 && y < in.height ? in.at(y, 0) : nullptr;
    }
    pad(0, begin);
    for (int64_t x = begin; x < end; x += together) {
      stack<kDepth>(rows, (left + x) * in.pixel_stride, together * in.channels, job.encoding,
                    out + (x * in.channels));
    }
    pad(end, columns);
  }
}

/// Adds up any window, for a vector of channels of four pixels.
template <int kDepth>
struct AnyWindow {
  static constexpr int kOffset = input_offset(kDepth);

  HWY_INLINE AnyWindow(const ByteDepthwise& job, int64_t channel)
      : weights(job.weights.from(1, channel)),
        layers((job.y.kernel + kDepth - 1) / kDepth),
        x(job.x) {}

  /// `stacks` has a row for each layer, from the first pixel's first column on.
  HWY_INLINE void add(Stacks (&sums)[4], Source stacks, int64_t channels) const {
    for (int64_t layer = 0; layer < layers; ++layer) {
      for (int64_t k = 0; k < x.kernel; ++k) {
        const Stacks taps = load_stacks(weights[(layer * x.kernel) + k]);
        const Source inputs{stacks[layer] + (k * x.dilation * channels), x.stride * channels};
        FERRULE_UNROLL
        for (int i = 0; i < 4; ++i) {
          sums[i] = add_products<kDepth>(sums[i], load_stacks(inputs[i]), taps);
        }
      }
    }
  }

  Source weights;
  int64_t layers;
  Slide x;
};

/// The same without dilation along x. The weights stay in registers, and each input is loaded once.
template <int kDepth, int kSide, int kStride>
struct SquareWindow {
  static constexpr int kOffset = input_offset(kDepth);
  static constexpr int kLayers = (kSide + kDepth - 1) / kDepth;

  HWY_INLINE SquareWindow(const ByteDepthwise& job, int64_t channel) {
    FERRULE_UNROLL
    for (int i = 0; i < kLayers * kSide; ++i) taps[i] = load_stacks(job.weights[1 + i] + channel);
  }

  HWY_INLINE void add(Stacks (&sums)[4], Source stacks, int64_t channels) const {
    FERRULE_UNROLL
    for (int layer = 0; layer < kLayers; ++layer) {
      const float* from = stacks[layer];
      FERRULE_UNROLL
      for (int column = 0; column < (3 * kStride) + kSide; ++column, advance(from, channels)) {
        const Stacks inputs = load_stacks(from);
        FERRULE_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int k = column - (i * kStride);
          if (k < 0 || k >= kSide) continue;
          sums[i] = add_products<kDepth>(sums[i], inputs, taps[(layer * kSide) + k]);
        }
      }
    }
  }

  Stacks taps[std::size_t{kLayers} * kSide];
};

/// Calls `write(results, pixel, channel)` for a vector of channels of four pixels at a time. The
/// last vector and the last pixels overlap those before them, if there are any.
template <class Window, class Write>
HWY_INLINE void sum_stacks(const ByteDepthwise& job, const Write& write) {
  const int64_t channels = job.input.channels;
  const int64_t pixel_step = job.x.stride * channels;
  const int64_t last_pixel = std::max<int64_t>(job.pixels - 4, 0);
  const Source stacks{job.scratch, job.columns() * channels};
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t c = std::max<int64_t>(std::min(next, channels - kLanes), 0);
    const Window window(job, c);
    const Stacks start =
        load_stacks(job.weights[0] + c) * hn::Set(Int32s(), Window::kOffset - job.encoding.zero);
    const Vector scale = load(job.scales + c) * splat(job.encoding.scale) * splat(job.factor);
    const Vector bias = load(job.bias + c) * splat(job.factor);
    for (int64_t pixel = 0;; pixel = std::min(pixel + 4, last_pixel)) {
      Stacks sums[4] = {start, start, start, start};
      window.add(sums, {stacks.data + (pixel * pixel_step) + c, stacks.stride}, channels);
      Vector results[4];
      FERRULE_UNROLL
      for (int i = 0; i < 4; ++i) results[i] = fused(hn::ConvertTo(Floats(), sums[i]), scale, bias);
      write(results, pixel, c);
      if (pixel == last_pixel) break;
    }
  }
}

template <class Window>
HWY_NOINLINE HWY_FLATTEN void sum_to_bytes(const ByteDepthwise& job) {
  const Narrowing narrow(job.levels);
  const ByteSink out = job.bytes;
  sum_stacks<Window>(job, [&](const Vector(&steps)[4], int64_t pixel, int64_t c) HWY_ATTR {
    FourQuarters{pixel, c}.put(from_block_order(narrow(steps)), out);
  });
}

template <class Window>
HWY_NOINLINE HWY_FLATTEN void sum_to_floats(const ByteDepthwise& job) {
  const Sink out = job.floats;
  const int64_t pixels = job.pixels;
  const int64_t channels = job.input.channels;
  sum_stacks<Window>(job, [&](const Vector(&results)[4], int64_t pixel, int64_t c) HWY_ATTR {
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i < pixels) store(results[i], out[pixel + i] + c, channels);
    }
  });
}

template <int kDepth>
void convolve_bytes(const ByteDepthwise& job) {
  if (job.fresh_rows > 0) stack_rows<kDepth>(job);
  const auto is = [&](int64_t side, int64_t stride) {
    return job.y.kernel == side && job.x.kernel == side && job.x.stride == stride &&
           job.x.dilation == 1;
  };
  if (job.floats.data != nullptr) return sum_to_floats<AnyWindow<kDepth>>(job);
  if (is(3, 1)) return sum_to_bytes<SquareWindow<kDepth, 3, 1>>(job);
  if (is(3, 2)) return sum_to_bytes<SquareWindow<kDepth, 3, 2>>(job);
  if (is(5, 1)) return sum_to_bytes<SquareWindow<kDepth, 5, 1>>(job);
  if (is(5, 2)) return sum_to_bytes<SquareWindow<kDepth, 5, 2>>(job);
  sum_to_bytes<AnyWindow<kDepth>>(job);
}

}  // namespace

void add_byte_depthwise(Routines& routines, bool has_dot_products) {
  routines.depthwise_pairs = convolve_bytes<2>;
  if (kMayHaveDots && has_dot_products) routines.depthwise_quads = convolve_bytes<4>;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
