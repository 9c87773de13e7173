// Lays out the windows of a convolution as a matrix.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void copy(const float* from, int64_t length, float* to) {
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR { store(load(from + i, n), to + i, n); });
}

HWY_NOINLINE HWY_FLATTEN void copy_rows(int64_t rows, int64_t length, Source from, Sink to) {
  if (length > 2 * kLanes) {
    for (int64_t r = 0; r < rows; ++r) copy(from[r], length, to[r]);
    return;
  }
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) store(load(from[r] + i, n), to[r] + i, n);
  });
}

HWY_INLINE void clear(int64_t length, float* to) {
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR { store(zeros(), to + i, n); });
}

/// Calls `visit(y, x, count, done)` for the part of each output row that the pixels cover.
template <class Visit>
HWY_INLINE void for_row_parts(int64_t width, int64_t first, int64_t count, const Visit& visit) {
  int64_t y = first / width;
  int64_t x = first % width;
  for (int64_t done = 0; done < count; ++y, x = 0) {
    const int64_t part = std::min(width - x, count - done);
    visit(y, x, part, done);
    done += part;
  }
}

HWY_FLATTEN void windows_to_rows(const Windows& windows, int64_t first, int64_t count, Sink out) {
  const Picture<const float> in = windows.input;
  const Slide across = windows.x;
  const int64_t width = windows.output_width;
  const int64_t length = across.kernel * in.channels;
  const int64_t reach = (across.kernel - 1) * across.dilation;
  const auto copy_taps = [&](int64_t y, int64_t left, float* to) HWY_ATTR {
    for (int64_t k = 0; k < across.kernel; ++k, to += in.channels) {
      const int64_t x = left + (k * across.dilation);
      const bool is_inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
      is_inside ? copy(in.at(y, x), in.channels, to) : clear(in.channels, to);
    }
  };
  const auto copy_part = [&](int64_t y, int64_t x, int64_t part, int64_t done) HWY_ATTR {
    const Slide down = windows.y;
    for (int64_t k = 0; k < down.kernel; ++k) {
      const int64_t row = (y * down.stride) - down.pad + (k * down.dilation);
      const Sink to = out.from(done, k * length);
      const auto left = [&](int64_t i) { return ((x + i) * across.stride) - across.pad; };
      // The pixels from `begin` to `end` have all these taps inside the picture.
      int64_t begin = 0;
      int64_t end = part;
      for (; begin < end && (left(begin) < 0 || row < 0 || row >= in.height); ++begin) {
        copy_taps(row, left(begin), to[begin]);
      }
      for (; end > begin && left(end - 1) + reach >= in.width; --end) {
        copy_taps(row, left(end - 1), to[end - 1]);
      }
      for (int64_t tap = 0; tap < across.kernel && begin < end; ++tap) {
        copy_rows(end - begin, in.channels,
                  {in.at(row, left(begin) + (tap * across.dilation)),
                   end - begin > 1 ? across.stride * in.pixel_stride : 0},
                  to.from(begin, tap * in.channels));
      }
    }
  };
  for_row_parts(width, first, count, copy_part);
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
  const Picture<const float> in = windows.input;
  const Slide down = windows.y;
  const Slide across = windows.x;
  const auto copy_part = [&](int64_t out_y, int64_t out_x, int64_t part, int64_t done) HWY_ATTR {
    for (int64_t kx = 0; kx < across.kernel; ++kx) {
      // The pixels from `begin` to `end` have this tap inside the picture.
      const int64_t left = (out_x * across.stride) - across.pad + (kx * across.dilation);
      int64_t begin = 0;
      int64_t end = part;
      while (begin < end && left + (begin * across.stride) < 0) ++begin;
      while (end > begin && left + ((end - 1) * across.stride) >= in.width) --end;
      for (int64_t ky = 0; ky < down.kernel; ++ky) {
        const int64_t y = (out_y * down.stride) - down.pad + (ky * down.dilation);
        for (int64_t c = 0; c < in.channels; ++c) {
          float* to = out[(((ky * across.kernel) + kx) * in.channels) + c] + done;
          if (y < 0 || y >= in.height || begin == end) {
            clear(part, to);
            continue;
          }
          clear(begin, to);
          copy_stepping(in.at(y, left + (begin * across.stride)) + (c * in.channel_stride),
                        across.stride * in.pixel_stride, end - begin, to + begin);
          clear(part - end, to + end);
        }
      }
    }
  };
  for_row_parts(windows.output_width, first, count, copy_part);
}

}  // namespace

void add_windows(Routines& routines) {
  routines.windows_to_rows = windows_to_rows;
  routines.windows_to_columns = windows_to_columns;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
