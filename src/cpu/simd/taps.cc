// The sums of pixels that transposed and deformable convolutions take.
#include <algorithm>
#include <cmath>

#include "cpu/simd/targets.h"
#include "cpu/simd/windows.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/taps.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// So many vectors of channels from `c` on. Only a single one may have fewer `lanes`.
template <int kVectors>
HWY_INLINE void sum_vectors(int64_t pixels, int64_t c, int64_t lanes, Source start,
                            std::span<const Term> terms, Sink out) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    Vector sums[kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) sums[v] = load(start[pixel] + c + (v * kLanes), lanes);
    for (const Term& term : terms) {
      if (pixel < term.begin || pixel >= term.end) continue;
      const float* const values = term.values[pixel - term.begin];
      FERRULE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const int64_t at = c + (v * kLanes);
        const Vector weight = term.weights != nullptr ? load(term.weights + at, lanes) : splat(1);
        sums[v] = fused(load(values + at, lanes), weight, sums[v]);
      }
    }
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) store(sums[v], out[pixel] + c + (v * kLanes), lanes);
  }
}

/// The pixels around a point that lie on the picture, with their linear weights.
struct Corners {
  HWY_INLINE Corners(const Picture<const float>& in, double y, double x) {
    const bool is_near = y >= -1 && y < static_cast<double>(in.height) && x >= -1 &&
                         x < static_cast<double>(in.width);
    if (!is_near) return;
    const auto top = static_cast<int64_t>(std::floor(y));
    const auto left = static_cast<int64_t>(std::floor(x));
    const auto down = static_cast<float>(y - static_cast<double>(top));
    const auto across = static_cast<float>(x - static_cast<double>(left));
    FERRULE_UNROLL
    for (int64_t corner = 0; corner < 4; ++corner) {
      const int64_t row = top + (corner / 2);
      const int64_t column = left + (corner % 2);
      if (row < 0 || row >= in.height || column < 0 || column >= in.width) continue;
      pixels[count] = in.at(row, column);
      weights[count++] = (row > top ? down : 1 - down) * (column > left ? across : 1 - across);
    }
  }

  int count = 0;
  const float* pixels[4];
  float weights[4];
};

/// One window's channels from `begin` up to `end`, which move as this group does.
HWY_INLINE void sample_window(const Windows& windows, const Deformation& by, int64_t group,
                              int64_t y, int64_t x, int64_t begin, int64_t end, float* out) {
  int64_t plane = group * windows.y.kernel * windows.x.kernel;
  for (int64_t ky = 0; ky < windows.y.kernel; ++ky) {
    const int64_t row = (y * windows.y.stride) - windows.y.pad + (ky * windows.y.dilation);
    for (int64_t kx = 0; kx < windows.x.kernel; ++kx, ++plane, out += windows.input.channels) {
      const int64_t column = (x * windows.x.stride) - windows.x.pad + (kx * windows.x.dilation);
      const float* const move = by.moves.at(y, x) + (2 * plane * by.moves.channel_stride);
      const Corners corners(windows.input, static_cast<double>(row) + move[0],
                            static_cast<double>(column) + move[by.moves.channel_stride]);
      const Vector mask =
          splat(by.mask.data != nullptr ? by.mask.at(y, x)[plane * by.mask.channel_stride] : 1);
      for_vectors(end - begin, [&](int64_t c, int64_t lanes) HWY_ATTR {
        Vector sum = zeros();
        for (int i = 0; i < corners.count; ++i) {
          sum = fused(corners.weights[i], load(corners.pixels[i] + begin + c, lanes), sum);
        }
        store(sum * mask, out + begin + c, lanes);
      });
    }
  }
}

}  // namespace

HWY_FLATTEN void sum_terms(int64_t pixels, int64_t channels, Source start,
                           std::span<const Term> terms, Sink out) {
  int64_t c = 0;
  for (; c + (4 * kLanes) <= channels; c += 4 * kLanes)
    sum_vectors<4>(pixels, c, kLanes, start, terms, out);
  for (; c + (2 * kLanes) <= channels; c += 2 * kLanes)
    sum_vectors<2>(pixels, c, kLanes, start, terms, out);
  for (; c < channels; c += kLanes) sum_vectors<1>(pixels, c, channels - c, start, terms, out);
}

HWY_FLATTEN void deformed_to_rows(const Windows& windows, const Deformation& deformation,
                                  int64_t first, int64_t count, Sink out) {
  for (int64_t begin = 0; begin < windows.input.channels;) {
    const int64_t group = (deformation.first_channel + begin) / deformation.group_channels;
    const int64_t end =
        std::min(((group + 1) * deformation.group_channels) - deformation.first_channel,
                 windows.input.channels);
    for (int64_t pixel = first; pixel < first + count; ++pixel) {
      sample_window(windows, deformation, group, pixel / windows.output_width,
                    pixel % windows.output_width, begin, end, out[pixel - first]);
    }
    begin = end;
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
