// The windows of a convolution: laid out as a matrix, or read in place through pointers.
#include <algorithm>

#include "cpu/simd/targets.h"
#include "cpu/simd/windows.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
#if FERRULE_NEON
#include "cpu/simd/neon.h"
#endif
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `visit(tag, offset)` for vectors that cover a row, as wide as they can be. A masked store
/// that crosses a cache line is slow, however little it writes.
template <class Visit>
HWY_INLINE void for_pieces(int64_t length, const Visit& visit) {
  int64_t done = 0;
  for (; done + kLanes <= length; done += kLanes) visit(Floats(), done);
  const auto take = [&](auto tag) HWY_ATTR {
    const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
    if (lanes == kLanes || done + lanes > length) return;
    visit(tag, done);
    done += lanes;
  };
  if (done == length) return;
  take(hn::CappedTag<float, 8>());
  take(hn::CappedTag<float, 4>());
  take(hn::CappedTag<float, 2>());
  take(hn::CappedTag<float, 1>());
}

HWY_INLINE void copy(const float* from, int64_t length, float* to) {
  for_pieces(length, [&](auto tag, int64_t i)
                         HWY_ATTR { hn::StoreU(hn::LoadU(tag, from + i), tag, to + i); });
}

HWY_NOINLINE HWY_FLATTEN void copy_rows(int64_t rows, int64_t length, Source from, Sink to) {
  if (length > 2 * kLanes) {
    for (int64_t r = 0; r < rows; ++r) copy(from[r], length, to[r]);
    return;
  }
  for_pieces(length, [&](auto tag, int64_t i) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) hn::StoreU(hn::LoadU(tag, from[r] + i), tag, to[r] + i);
  });
}

HWY_INLINE void fill(float value, int64_t length, float* to) {
  for_pieces(length,
             [&](auto tag, int64_t i) HWY_ATTR { hn::StoreU(hn::Set(tag, value), tag, to + i); });
}

/// Where an output pixel lies.
struct Place {
  Place(const Windows& windows, int64_t pixel)
      : z(pixel / windows.output_width / windows.slices.output_height),
        y(pixel / windows.output_width % windows.slices.output_height),
        x(pixel % windows.output_width) {}

  void start_next_row(const Windows& windows) {
    x = 0;
    if (++y < windows.slices.output_height) return;
    y = 0;
    ++z;
  }

  int64_t z;
  int64_t y;
  int64_t x;
};

/// Calls `visit(slice, kz, y, x, count, done)` for the part of each output row that the pixels
/// cover, with each slice that it reads.
template <class Visit>
HWY_INLINE void for_row_parts(const Windows& windows, int64_t first, int64_t count,
                              const Visit& visit) {
  Place at(windows, first);
  for (int64_t done = 0; done < count; at.start_next_row(windows)) {
    const int64_t part = std::min(windows.output_width - at.x, count - done);
    for (int64_t kz = 0; kz < windows.slices.z.kernel; ++kz) {
      visit(windows.slice(at.z, kz), kz, at.y, at.x, part, done);
    }
    done += part;
  }
}

HWY_FLATTEN void windows_to_rows(const Windows& windows, int64_t first, int64_t count, Sink out) {
  const int64_t channels = windows.input.channels;
  const float padding = windows.padding;
  const Slide across = windows.x;
  const int64_t length = across.kernel * channels;
  const int64_t reach = (across.kernel - 1) * across.dilation;
  // Taps that lie side by side are copied as one.
  const int64_t joined =
      across.dilation == 1 && windows.input.pixel_stride == channels ? across.kernel : 1;
  const auto copy_taps = [&](const Picture<const float>& in, int64_t y, int64_t left,
                             float* to) HWY_ATTR {
    for (int64_t k = 0; k < across.kernel; ++k, to += in.channels) {
      const int64_t x = left + (k * across.dilation);
      const bool is_inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
      is_inside ? copy(in.at(y, x), in.channels, to) : fill(padding, in.channels, to);
    }
  };
  const auto copy_part = [&](const Picture<const float>& in, int64_t kz, int64_t y, int64_t x,
                             int64_t part, int64_t done) HWY_ATTR {
    const Slide down = windows.y;
    for (int64_t k = 0; k < down.kernel; ++k) {
      const int64_t row = (y * down.stride) - down.pad + (k * down.dilation);
      const Sink to = out.from(done, ((kz * down.kernel) + k) * length);
      const auto left = [&](int64_t i) { return ((x + i) * across.stride) - across.pad; };
      // The pixels from `begin` to `end` have all these taps inside the picture.
      int64_t begin = 0;
      int64_t end = part;
      for (; begin < end && (left(begin) < 0 || row < 0 || row >= in.height); ++begin) {
        copy_taps(in, row, left(begin), to[begin]);
      }
      for (; end > begin && left(end - 1) + reach >= in.width; --end) {
        copy_taps(in, row, left(end - 1), to[end - 1]);
      }
      for (int64_t tap = 0; tap < across.kernel && begin < end; tap += joined) {
        copy_rows(end - begin, joined * in.channels,
                  {in.at(row, left(begin) + (tap * across.dilation)),
                   end - begin > 1 ? across.stride * in.pixel_stride : 0},
                  to.from(begin, tap * in.channels));
      }
    }
  };
  for_row_parts(windows, first, count, copy_part);
}

/// `to[i] = from[i * step]`.
HWY_INLINE void copy_stepping(const float* from, int64_t step, int64_t count, float* to) {
  if (step == 1) {
    copy(from, count, to);
  } else if (step == 2) {
    int64_t i = 0;
    for (; i + kLanes < count; i += kLanes) {
      store(hn::ConcatEven(Floats(), load(from + (2 * i) + kLanes), load(from + (2 * i))), to + i);
    }
    const int64_t rest = (2 * (count - i)) - 1;
    const Vector high = rest > kLanes ? load(from + (2 * i) + kLanes, rest - kLanes) : zeros();
    store(hn::ConcatEven(Floats(), high, load(from + (2 * i), rest)), to + i, count - i);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  }
}

HWY_FLATTEN void windows_to_columns(const Windows& windows, int64_t first, int64_t count,
                                    Sink out) {
  const float padding = windows.padding;
  const Slide down = windows.y;
  const Slide across = windows.x;
  const auto copy_part = [&](const Picture<const float>& in, int64_t kz, int64_t out_y,
                             int64_t out_x, int64_t part, int64_t done) HWY_ATTR {
    for (int64_t kx = 0; kx < across.kernel; ++kx) {
      // The pixels from `begin` to `end` have this tap inside the picture.
      const int64_t left = (out_x * across.stride) - across.pad + (kx * across.dilation);
      int64_t begin = 0;
      int64_t end = part;
      while (begin < end && left + (begin * across.stride) < 0) ++begin;
      while (end > begin && left + ((end - 1) * across.stride) >= in.width) --end;
      for (int64_t ky = 0; ky < down.kernel; ++ky) {
        const int64_t y = (out_y * down.stride) - down.pad + (ky * down.dilation);
        const int64_t tap = (((kz * down.kernel) + ky) * across.kernel) + kx;
        for (int64_t c = 0; c < in.channels; ++c) {
          float* to = out[(tap * in.channels) + c] + done;
          if (y < 0 || y >= in.height || begin == end) {
            fill(padding, part, to);
            continue;
          }
          fill(padding, begin, to);
          copy_stepping(in.at(y, left + (begin * across.stride)) + (c * in.channel_stride),
                        across.stride * in.pixel_stride, end - begin, to + begin);
          fill(padding, part - end, to + end);
        }
      }
    }
  };
  for_row_parts(windows, first, count, copy_part);
}

/// Where each tap of a few pixels reads: in the picture, or among the zeros.
template <int kPixels>
struct TapTable {
  /// Past the last of `count` pixels, that one is repeated.
  HWY_INLINE TapTable(const NarrowConv& job, Place at, int64_t count) {
    const Slide down = job.windows.y;
    const Slide across = job.windows.x;
    for (int p = 0; p < kPixels; ++p) {
      const int64_t top = (at.y * down.stride) - down.pad;
      const int64_t left = (at.x * across.stride) - across.pad;
      const bool fits =
          left >= 0 && left + ((across.kernel - 1) * across.dilation) < job.windows.input.width;
      for (int64_t kz = 0, tap = 0; kz < job.windows.slices.z.kernel; ++kz) {
        const Picture<const float> in = job.windows.slice(at.z, kz);
        for (int64_t ky = 0; ky < down.kernel; ++ky) {
          const int64_t y = top + (ky * down.dilation);
          const bool has_row = y >= 0 && y < in.height;
          for (int64_t kx = 0, x = left; kx < across.kernel; ++kx, x += across.dilation) {
            sources[tap++][p] =
                has_row && (fits || (x >= 0 && x < in.width)) ? in.at(y, x) : job.zeros;
          }
        }
      }
      if (p + 1 < count && ++at.x == job.windows.output_width) at.start_next_row(job.windows);
    }
  }

  const float* sources[NarrowConv::kMaxTaps][kPixels];
};

/// Adds the products of kCount inputs. Their offsets are constants, which x86 folds into the FMA.
template <int kCount, int kPixels, int kVectors>
HWY_INLINE void add_inputs(const float* (&inputs)[kPixels], const float*& weights,
                           Vector (&sums)[kPixels][kVectors]) {
  FERRULE_UNROLL
  for (int k = 0; k < kCount; ++k) {
    Vector right[kVectors];
    FERRULE_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load(weights + (((k * kVectors) + v) * kLanes));
    FERRULE_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[p][v] = fused(inputs[p][k], right[v], sums[p][v]);
    }
  }
  weights += kCount * kVectors * kLanes;
  FERRULE_UNROLL
  for (int p = 0; p < kPixels; ++p) advance(inputs[p], kCount);
}

/// One group's outputs for the table's pixels, moved on by `shift`.
template <int kPixels, int kVectors>
HWY_NOINLINE HWY_FLATTEN void sum_windows(const TapTable<kPixels>& table, int64_t shift,
                                          int64_t taps, int64_t depth, const float* weights,
                                          const float* bias, float* out) {
  Vector sums[kPixels][kVectors];
  FERRULE_UNROLL
  for (int i = 0; i < kPixels * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = load(bias + (i % kVectors * kLanes));
  for (int64_t tap = 0; tap < taps; ++tap) {
    const float* inputs[kPixels];
    FERRULE_UNROLL
    for (int p = 0; p < kPixels; ++p) inputs[p] = table.sources[tap][p] + shift;
    int64_t left = depth;
#if FERRULE_NEON
    for (; left >= 4; left -= 4) add_four_steps(inputs, weights, sums);
#else
    for (; left >= 8; left -= 8) add_inputs<8>(inputs, weights, sums);
#endif
    for (; left > 0; --left) add_inputs<1>(inputs, weights, sums);
  }
  FERRULE_UNROLL
  for (int i = 0; i < kPixels * kVectors; ++i)
    store(sums[i / kVectors][i % kVectors], out + (i * kLanes));
}

template <int kVectors>
void convolve_narrow(const NarrowConv& job) {
  constexpr int kPixels = kVectors == 1 || kRegisters == 32 ? 8 : 6;
  constexpr int64_t kWidth = kVectors * kLanes;
  const Windows& windows = job.windows;
  const int64_t taps = windows.slices.z.kernel * windows.y.kernel * windows.x.kernel;
  const int64_t depth = windows.input.channels / job.groups;
  const int64_t reach = ((windows.x.kernel - 1) * windows.x.dilation) - windows.x.pad;
  for (int64_t done = 0; done < job.count;) {
    const Place start(windows, job.first + done);
    int64_t x = start.x;
    const TapTable<kPixels> table(job, start, job.count - done);
    // Along a row, the table holds for the next pixels too, while no tap falls among the zeros.
    const int64_t top = (start.y * windows.y.stride) - windows.y.pad;
    const int64_t height = std::min(windows.slice(start.z, 0).height,
                                    windows.slice(start.z, windows.slices.z.kernel - 1).height);
    const bool slides = top >= 0 && top + ((windows.y.kernel - 1) * windows.y.dilation) < height &&
                        x * windows.x.stride >= windows.x.pad;
    for (int64_t shift = 0;; shift += kPixels * windows.x.stride * windows.input.pixel_stride) {
      const int64_t count = std::min<int64_t>(kPixels, job.count - done);
      for (int64_t group = 0; group < job.groups; ++group) {
        HWY_ALIGN float sums[kPixels * kWidth];
        sum_windows<kPixels, kVectors>(table, shift + (group * depth), taps, depth,
                                       job.weights + (group * taps * depth * kWidth),
                                       job.bias + (group * kWidth), sums);
        apply_epilogue(count, job.outputs, {sums, kWidth},
                       job.epilogue.from(done, group * job.outputs),
                       job.out.from(done, group * job.outputs));
      }
      done += count;
      x += kPixels;
      const int64_t last = x + kPixels - 1;
      if (!slides || done + kPixels > job.count || last >= windows.output_width ||
          (last * windows.x.stride) + reach >= windows.input.width) {
        break;
      }
    }
  }
}

void narrow_conv(const NarrowConv& job) {
  job.outputs <= kLanes ? convolve_narrow<1>(job) : convolve_narrow<2>(job);
}

HWY_FLATTEN void flip_bytes(int64_t length, const std::uint8_t* in, std::uint8_t flip,
                            std::uint8_t* out) {
  const Uint8s tag;
  for (int64_t i = 0; i < length; i += 4 * kLanes) {
    hn::StoreN(hn::Xor(hn::LoadN(tag, in + i, length - i), hn::Set(tag, flip)), tag, out + i,
               length - i);
  }
}

HWY_FLATTEN void interleave(int64_t pixels, int64_t planes, Rows<const std::uint8_t> in,
                            std::uint8_t flip, std::uint8_t* out) {
  const Uint8s tag;
  int64_t p = 0;
  for (; p + (4 * kLanes) <= pixels; p += 4 * kLanes) {
    const auto at = [&](int64_t plane) HWY_ATTR {
      return hn::Xor(hn::LoadU(tag, in[std::min(plane, planes - 1)] + p), hn::Set(tag, flip));
    };
    hn::StoreInterleaved4(at(0), at(1), at(2), at(3), tag, out + (4 * p));
  }
  for (; p < pixels; ++p) {
    for (int64_t plane = 0; plane < planes; ++plane) out[(4 * p) + plane] = in[plane][p] ^ flip;
  }
}

}  // namespace

void deformed_to_rows(const Windows& windows, const Deformation& deformation, int64_t first,
                      int64_t count, Sink out);
void depthwise(const Depthwise& job);
extern const SamplingRoutines kSamplingRoutines;
void planar_conv(const PlanarConv& job);
void sum_terms(int64_t pixels, int64_t channels, Source start, std::span<const Term> terms,
               Sink out);
extern const ProductRoutines kProductRoutines;

const WindowRoutines& window_routines() {
  static constexpr WindowRoutines kTable{.windows_to_rows = windows_to_rows,
                                         .windows_to_columns = windows_to_columns,
                                         .deformed_to_rows = deformed_to_rows,
                                         .depthwise = depthwise,
                                         .narrow_conv = narrow_conv,
                                         .planar_conv = planar_conv,
                                         .sum_terms = sum_terms,
                                         .products = kProductRoutines,
                                         .sampling = kSamplingRoutines,
                                         .flip = flip_bytes,
                                         .interleave = interleave};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
