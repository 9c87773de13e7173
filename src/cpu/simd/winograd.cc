// The transforms of Winograd's convolution. Each scheme gives them along one axis, and they are
// applied down the columns of a tile and then along its rows.
#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

#include "cpu/simd/prefetch.h"
#include "cpu/simd/targets.h"
#include "cpu/simd/winograd.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// F(2, 3), at the points 0, ±1 and infinity.
struct TwoOutputs {
  static constexpr int kStride = 1;
  static constexpr int kOutputs = 2;
  static constexpr int kInputs = 4;
  static constexpr int kWeights = 4;
  static constexpr std::array<std::uint8_t, 9> kWeightOf = {0, 1, 2, 3};

  static HWY_INLINE void weights(const Vector* g, Vector* u) {
    const Vector ends = g[0] + g[2];
    u[0] = g[0];
    u[1] = splat(0.5F) * (ends + g[1]);
    u[2] = splat(0.5F) * (ends - g[1]);
    u[3] = g[2];
  }

  static HWY_INLINE void input(const Vector* d, Vector* v) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }

  static HWY_INLINE void output(const Vector* m, Vector* y) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

/// F(4, 3), at the points 0, ±√2/2, ±√2 and infinity, which round half as badly as 0, ±1, ±2.
struct FourOutputs {
  static constexpr int kStride = 1;
  static constexpr int kOutputs = 4;
  static constexpr int kInputs = 6;
  static constexpr int kWeights = 6;
  static constexpr std::array<std::uint8_t, 9> kWeightOf = {0, 1, 2, 3, 4, 5};
  static constexpr float kFar = std::numbers::sqrt2_v<float>;
  static constexpr float kNear = kFar / 2;

  static HWY_INLINE void weights(const Vector* g, Vector* u) {
    const Vector near = fused(0.5F, g[2], g[0]);
    const Vector far = fused(2, g[2], g[0]);
    u[0] = g[0];
    u[1] = fused(kNear, g[1], near) * splat(-2.0F / 3);
    u[2] = fused(-kNear, g[1], near) * splat(-2.0F / 3);
    u[3] = fused(kFar, g[1], far) * splat(1.0F / 6);
    u[4] = fused(-kFar, g[1], far) * splat(1.0F / 6);
    u[5] = g[2];
  }

  static HWY_INLINE void input(const Vector* d, Vector* v) {
    const Vector near_even = fused(-2, d[2], d[4]);
    const Vector near_odd = fused(-2, d[1], d[3]);
    const Vector far_even = fused(-0.5F, d[2], d[4]);
    const Vector far_odd = fused(-0.5F, d[1], d[3]);
    v[0] = fused(-2.5F, d[2], d[0] + d[4]);
    v[1] = fused(kNear, near_odd, near_even);
    v[2] = hn::NegMulAdd(splat(kNear), near_odd, near_even);
    v[3] = fused(kFar, far_odd, far_even);
    v[4] = hn::NegMulAdd(splat(kFar), far_odd, far_even);
    v[5] = fused(-2.5F, d[3], d[1] + d[5]);
  }

  static HWY_INLINE void output(const Vector* m, Vector* y) {
    const Vector near_even = m[1] + m[2];
    const Vector near_odd = (m[1] - m[2]) * splat(kNear);
    const Vector far_even = m[3] + m[4];
    const Vector far_odd = m[3] - m[4];
    y[0] = m[0] + near_even + far_even;
    y[1] = fused(kFar, far_odd, near_odd);
    y[2] = fused(0.5F, near_even, far_even + far_even);
    y[3] = fused(2 * kFar, far_odd, fused(0.5F, near_odd, m[5]));
  }
};

/// Four outputs at stride 2, in 9 multiplications for 12. The even inputs meet the outer two taps,
/// which is F(4, 2), at the points 0, ±1, 2 and infinity. The odd ones meet the middle tap alone.
struct FourOutputsAtStrideTwo {
  static constexpr int kStride = 2;
  static constexpr int kOutputs = 4;
  static constexpr int kInputs = 9;
  static constexpr int kWeights = 6;
  static constexpr std::array<std::uint8_t, 9> kWeightOf = {0, 1, 2, 3, 4, 5, 5, 5, 5};

  static HWY_INLINE void weights(const Vector* g, Vector* u) {
    u[0] = g[0] * splat(0.5F);
    u[1] = (g[0] + g[2]) * splat(-0.5F);
    u[2] = (g[2] - g[0]) * splat(1.0F / 6);
    u[3] = fused(2, g[2], g[0]) * splat(1.0F / 6);
    u[4] = g[2];
    u[5] = g[1];
  }

  static HWY_INLINE void input(const Vector* d, Vector* v) {
    v[3] = d[6] - d[2];
    v[0] = fused(2, d[0] - d[4], v[3]);
    v[1] = v[3] - (d[2] + d[4]);
    v[2] = fused(3, d[2] - d[4], v[3]);
    v[4] = fused(-2, v[3], d[8] - d[4]);
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) v[5 + i] = d[(2 * i) + 1];
  }

  static HWY_INLINE void output(const Vector* m, Vector* y) {
    const Vector even = m[1] + m[2];
    const Vector odd = m[1] - m[2];
    y[0] = (m[0] + m[3]) + (even + m[5]);
    y[1] = fused(2, m[3], odd) + m[6];
    y[2] = fused(4, m[3], even) + m[7];
    y[3] = fused(8, m[3], odd) + (m[4] + m[8]);
  }
};

/// Takes a square of `kFrom` through `kTransform` along both axes, to one of `kTo`.
template <int kFrom, int kTo, auto kTransform, class Read, class Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  Vector half[kTo][kFrom];
  Vector from[kFrom];
  Vector to[kTo];
  FERRULE_UNROLL
  for (int64_t x = 0; x < kFrom; ++x) {
    FERRULE_UNROLL
    for (int64_t y = 0; y < kFrom; ++y) from[y] = read(y, x);
    kTransform(from, to);
    FERRULE_UNROLL
    for (int y = 0; y < kTo; ++y) half[y][x] = to[y];
  }
  FERRULE_UNROLL
  for (int64_t y = 0; y < kTo; ++y) {
    kTransform(half[y], to);
    FERRULE_UNROLL
    for (int64_t x = 0; x < kTo; ++x) write(y, x, to[x]);
  }
}

/// Calls `visit(index, y, x)` with each tile's first output pixel.
template <int kSide, class Visit>
HWY_INLINE void for_tiles(const Tiles& tiles, const Visit& visit) {
  int64_t row = tiles.first / tiles.per_row;
  int64_t column = tiles.first % tiles.per_row;
  for (int64_t index = 0; index < tiles.count; ++index) {
    visit(index, row * kSide, column * kSide);
    if (++column == tiles.per_row) {
      column = 0;
      ++row;
    }
  }
}

template <class Scheme>
void transform_weights(const float* taps, int64_t size, float* out) {
  for (int64_t i = 0; i < size; i += kLanes) {
    transform_square<3, Scheme::kWeights, Scheme::weights>(
        [&](int64_t y, int64_t x) HWY_ATTR { return load(taps + (((y * 3) + x) * size) + i); },
        [&](int64_t y, int64_t x, Vector value)
            HWY_ATTR { store(value, out + (((y * Scheme::kWeights) + x) * size) + i); });
  }
}

/// The bits of magnitudes, which compare as the floats do, but with NaN above all.
using Magnitudes = hn::Vec<hn::RebindToSigned<Floats>>;

HWY_INLINE Magnitudes magnitudes(Vector x) {
  return hn::BitCast(hn::RebindToSigned<Floats>(), hn::Abs(x));
}

/// Has the compiler compute a value now. It would otherwise hold all its terms, and spill them.
HWY_INLINE void settle([[maybe_unused]] Magnitudes& value) {
#if HWY_ARCH_X86 && (defined(__GNUC__) || defined(__clang__))
  asm("" : "+v"(value.raw));
#endif
}

/// One vector of channels of one tile. Bit `i` of `rows` and `columns` says whether that row or
/// column is inside the picture; if `kWhole`, all are, and so are all lanes. `peaks` gets each
/// channel's largest magnitude.
template <class Scheme, bool kWhole>
HWY_NOINLINE HWY_FLATTEN void transform_patch(const float* patch, int64_t row_stride,
                                              int64_t pixel_stride, Sink planes, float* peaks,
                                              unsigned rows, unsigned columns, int64_t lanes) {
  constexpr int64_t kStep = Scheme::kOutputs * Scheme::kStride;
  const float* next = nullptr;
  Magnitudes peak = magnitudes(zeros());
  transform_square<Scheme::kInputs, Scheme::kInputs, Scheme::input>(
      [&](int64_t y, int64_t x) HWY_ATTR {
        if (y > 0) {
          advance(next, row_stride);
        } else {
          next = patch;
          advance(patch, pixel_stride);
        }
        // The tile after the next reads these, and the processor does not foresee that.
        if (x >= Scheme::kInputs - kStep) prefetch(next + (2 * kStep * pixel_stride));
        if (!kWhole && ((columns >> x) & (rows >> y) & 1) == 0) return zeros();
        const Vector value = kWhole ? load(next) : load(next, lanes);
        peak = hn::Max(peak, magnitudes(value));
        settle(peak);
        return value;
      },
      [&](int64_t /*y*/, int64_t /*x*/, Vector value) HWY_ATTR {
        store(value, planes.data);
        advance(planes.data, planes.stride);
      });
  store(hn::BitCast(Floats(), peak), peaks);
}

/// The rounding error is up to about 1e-6 of a tile's largest input. So within this factor, it is
/// under 1e-4 of any window's.
constexpr float kWidestSpread = 64;

/// Up to here, no transform overflows.
constexpr float kLargestSize = 0x1p90F;

/// A tile's windows have a bit each, row by row. For each of its inputs along an axis, these are
/// the windows of the first row that read it, or with a `step` of kOutputs those of the first
/// column.
template <class Scheme>
constexpr auto readers(int step) {
  std::array<unsigned, Scheme::kInputs> bits{};
  for (int output = 0; output < Scheme::kOutputs; ++output) {
    for (int tap = 0; tap < 3; ++tap)
      bits[(output * Scheme::kStride) + tap] |= 1U << (output * step);
  }
  return bits;
}

/// Whether each of a tile's `windows` has an input of at least this size. Usually four pixels, and
/// their first channels, settle that.
template <class Scheme>
HWY_INLINE bool all_reach(float size, unsigned windows, const Picture<const float>& in,
                          const float* gains, int64_t top, int64_t left) {
  static constexpr auto kAcross = readers<Scheme>(1);
  static constexpr auto kDown = readers<Scheme>(Scheme::kOutputs);
  // The windows that share such an input with this one. Its last pixel has the most.
  const auto search = [&](int64_t window) HWY_ATTR {
    const int64_t first_y = top + (window / Scheme::kOutputs * Scheme::kStride);
    const int64_t first_x = left + (window % Scheme::kOutputs * Scheme::kStride);
    for (int64_t y = std::min(first_y + 2, in.height - 1); y >= first_y && y >= 0; --y) {
      for (int64_t x = std::min(first_x + 2, in.width - 1); x >= first_x && x >= 0; --x) {
        for (int64_t c = 0; c < in.channels; c += kLanes) {
          const Vector sizes = hn::Abs(load(in.at(y, x) + c, in.channels - c)) * load(gains + c);
          if (!hn::AllFalse(Floats(), sizes >= splat(size))) {
            return kDown[y - top] * kAcross[x - left];
          }
        }
      }
    }
    return 0U;
  };
  while (windows != 0) {
    const unsigned found = search(std::countr_zero(windows));
    if (found == 0) return false;
    windows &= ~found;
  }
  return true;
}

template <class Scheme>
void transform_input(const Windows& windows, const Tiles& tiles, const TransformedTiles& out,
                     const TileCheck& check) {
  constexpr int64_t kSide = Scheme::kInputs;
  constexpr int64_t kOutputs = Scheme::kOutputs;
  const Picture<const float> in = windows.input;
  for_tiles<kOutputs>(tiles, [&](int64_t tile, int64_t out_y, int64_t out_x) HWY_ATTR {
    const int64_t top = (out_y * Scheme::kStride) - windows.y.pad;
    const int64_t left = (out_x * Scheme::kStride) - windows.x.pad;
    const unsigned rows = inside(top, kSide, in.height);
    const unsigned columns = inside(left, kSide, in.width);
    const bool is_inside = (rows & columns) == (1U << kSide) - 1;
    Magnitudes sizes = magnitudes(zeros());
    for (int64_t c = 0; c < in.channels; c += kLanes) {
      const int64_t lanes = in.channels - c;
      const auto transform = is_inside && lanes >= kLanes ? transform_patch<Scheme, true>
                                                          : transform_patch<Scheme, false>;
      HWY_ALIGN float peaks[kLanes];
      transform(in.at(top, left) + c, in.row_stride, in.pixel_stride,
                {out.data + (tile * out.tile_stride) + c, out.plane_stride}, peaks, rows, columns,
                lanes);
      sizes = hn::Max(sizes, magnitudes(load(peaks) * load(check.gains + c)));
    }
    const auto largest =
        std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(hn::RebindToSigned<Floats>(), sizes)));
    // The windows of the outputs that are inside the picture.
    const int64_t height = std::min(kOutputs, check.output_height - out_y);
    const unsigned first_column = ((1U << (height * kOutputs)) - 1) / ((1U << kOutputs) - 1);
    const unsigned wanted = first_column * inside(out_x, kOutputs, windows.output_width);
    check.is_spoiled[tile] =
        !(largest < kLargestSize &&
          all_reach<Scheme>(largest / kWidestSpread, wanted, in, check.sure_gains, top, left));
  });
}

/// Calls `write(y, x, value)` with one vector of channels of each of a tile's outputs.
template <class Scheme, class Write>
HWY_INLINE void restore_patch(Source planes, Vector bias, const Write& write) {
  const float* next = nullptr;
  transform_square<Scheme::kInputs, Scheme::kOutputs, Scheme::output>(
      [&](int64_t y, int64_t /*x*/) HWY_ATTR {
        if (y > 0) {
          advance(next, Scheme::kInputs * planes.stride);
        } else {
          next = planes.data;
          advance(planes.data, planes.stride);
        }
        return load(next);
      },
      [&](int64_t y, int64_t x, Vector value) HWY_ATTR { write(y, x, value + bias); });
}

/// A tile that is all inside an output `width` wide, finished in registers: `silu(x) + residual` or
/// `clip(x + residual)`. The residual may be null.
template <class Scheme, bool kSilu>
HWY_NOINLINE HWY_FLATTEN void restore_whole(Source planes, const float* bias,
                                            const SplitEpilogue& epilogue, Source residual,
                                            int64_t width, Sink out) {
  constexpr int64_t kSide = Scheme::kOutputs;
  const auto for_pixels = [&](auto rows, const auto& visit) HWY_ATTR {
    FERRULE_UNROLL
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      visit(i, rows.data);
      advance(rows.data, (i % kSide + 1 < kSide ? 1 : width + 1 - kSide) * rows.stride);
    }
  };
  // The tile after the next writes these.
  for_pixels(out.from(2 * kSide), [](int64_t /*i*/, const float* at) HWY_ATTR { prefetch(at); });
  Vector values[kSide * kSide];
  restore_patch<Scheme>(planes, load(bias), [&](int64_t y, int64_t x, Vector value) HWY_ATTR {
    values[(y * kSide) + x] = kSilu ? times_sigmoid(value, value) : value;
  });
  if (residual.data != nullptr) {
    const int64_t ahead = 2 * kSide * residual.stride;
    for_pixels(residual, [&](int64_t i, const float* at) HWY_ATTR {
      prefetch(at + ahead);
      values[i] += load(at);
    });
  }
  const Vector low = splat(epilogue.low);
  const Vector high = splat(epilogue.high);
  for_pixels(out, [&](int64_t i, float* at) HWY_ATTR {
    store(kSilu ? values[i] : at_most(at_least(values[i], low), high), at);
  });
}

template <class Scheme>
HWY_NOINLINE HWY_FLATTEN void restore_aside(Source planes, const float* bias, Sink pixels) {
  restore_patch<Scheme>(planes, load(bias), [&](int64_t y, int64_t x, Vector value) HWY_ATTR {
    store(value, pixels[(y * Scheme::kOutputs) + x]);
  });
}

template <class Scheme>
void transform_output(const TransformedTiles& in, const Tiles& tiles, const float* bias,
                      const Epilogue& epilogue, const Picture<float>& out) {
  constexpr int64_t kSide = Scheme::kOutputs;
  constexpr int64_t kMaxChannels = 4 * kLanes;
  const SplitEpilogue quick(epilogue);
  const bool is_silu = epilogue.before == Activation{Function::Swish, 1} &&
                       epilogue.after == Activation{} && epilogue.program == nullptr;
  const auto restore = is_silu ? restore_whole<Scheme, true> : restore_whole<Scheme, false>;
  const bool in_registers = (is_silu || quick.is_quick) && out.channels % kLanes == 0;
  Epilogue of_row = epilogue;
  for_tiles<kSide>(tiles, [&](int64_t tile, int64_t top, int64_t left) HWY_ATTR {
    const Source planes{in.data + (tile * in.tile_stride), in.plane_stride};
    const int64_t height = std::min(kSide, out.height - top);
    const int64_t width = std::min(kSide, out.width - left);
    const int64_t pixel = (top * out.width) + left;
    if (in_registers && height == kSide && width == kSide) {
      for (int64_t c = 0; c < out.channels; c += kLanes) {
        restore(planes.from(0, c), bias + c, quick, epilogue.residual.from(pixel, c), out.width,
                {out.at(top, left) + c, out.pixel_stride});
      }
      return;
    }
    HWY_ALIGN float patch[kSide][kSide][kMaxChannels];
    for (int64_t c = 0; c < out.channels; c += kLanes) {
      restore_aside<Scheme>(planes.from(0, c), bias + c, {&patch[0][0][c], kMaxChannels});
    }
    for (int64_t y = 0; y < height; ++y) {
      of_row.residual = epilogue.residual.from(pixel + (y * out.width));
      apply_epilogue(width, out.channels, {patch[y][0], kMaxChannels}, of_row,
                     {out.at(top + y, left), out.pixel_stride});
    }
  });
}

template <class Scheme>
constexpr Winograd describe() {
  return {Scheme::kStride,         Scheme::kOutputs,        Scheme::kInputs,
          Scheme::kWeights,        Scheme::kWeightOf,       transform_weights<Scheme>,
          transform_input<Scheme>, transform_output<Scheme>};
}

}  // namespace

const WinogradRoutines& winograd_routines() {
  static constexpr WinogradRoutines kTable{
      {describe<TwoOutputs>(), describe<FourOutputs>(), describe<FourOutputsAtStrideTwo>()}};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
