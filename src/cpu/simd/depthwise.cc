// Convolutions of single channels or of small groups, with a vector of channels at a time.
#include <algorithm>

#include "cpu/simd/targets.h"
#include "cpu/simd/windows.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/depthwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// One output row, with the taps that are inside the picture.
struct Row {
  Row(const Depthwise& job, int64_t index, const SplitEpilogue& epilogue)
      : in(job.windows.input),
        weights{job.weights, (in.channels + kLanes - 1) / kLanes * kLanes},
        bias(job.bias),
        top(((job.first_row + index) * job.windows.y.stride) - job.windows.y.pad),
        dilation(job.windows.y.dilation),
        group(job.group),
        member_stride(job.windows.y.kernel * job.windows.x.kernel * weights.stride),
        end_tap(job.windows.y.kernel),
        out(job.out.from(index * job.windows.output_width)),
        residual(epilogue.residual.from(index * job.windows.output_width)) {
    while (first_tap < end_tap && y(first_tap) < 0) ++first_tap;
    while (end_tap > first_tap && y(end_tap - 1) >= in.height) --end_tap;
  }

  int64_t y(int64_t tap) const { return top + (tap * dilation); }

  HWY_INLINE void write(Vector sum, const SplitEpilogue& epilogue, int64_t x, int64_t c,
                        int64_t lanes) const {
    if (residual.data != nullptr) sum += load(residual[x] + c, lanes);
    store(epilogue.clips ? epilogue.clip(sum) : sum, out[x] + c, lanes);
  }

  Picture<const float> in;
  Source weights;
  const float* bias;
  int64_t top;
  int64_t dilation;
  int64_t group;
  int64_t member_stride;  // Between the weights of a group's inputs.
  int64_t first_tap = 0;
  int64_t end_tap;
  Sink out;
  Source residual;
};

/// Any window.
void convolve_any(const Windows& windows, const Row& row, const SplitEpilogue& epilogue) {
  const Slide across = windows.x;
  for (int64_t out_x = 0; out_x < windows.output_width; ++out_x) {
    for (int64_t c = 0; c < row.in.channels; c += kLanes) {
      const int64_t lanes = row.in.channels - c;
      Vector sum = load(row.bias + c);
      for (int64_t ky = row.first_tap; ky < row.end_tap; ++ky) {
        for (int64_t kx = 0; kx < across.kernel; ++kx) {
          const int64_t x = (out_x * across.stride) - across.pad + (kx * across.dilation);
          if (x < 0 || x >= row.in.width) continue;
          sum = fused(load(row.in.at(row.y(ky), x) + c, lanes),
                      load(row.weights[(ky * across.kernel) + kx] + c), sum);
        }
      }
      row.write(sum, epilogue, out_x, c, lanes);
    }
  }
}

constexpr int64_t kPixels = 8;

/// Up to kPixels neighbours at once, so that each input is loaded once for all that read it. Unless
/// `kInside`, bit `i` of `columns` says whether input `left + i` is inside the picture.
template <int kWidth, int kStride, bool kGrouped, bool kInside>
HWY_NOINLINE void convolve_neighbours(const Row& row, const SplitEpilogue& epilogue, int64_t out_x,
                                      int64_t count, int64_t left, unsigned columns) {
  constexpr int64_t kInputs = ((kPixels - 1) * kStride) + kWidth;
  const int64_t pixel_stride = row.in.pixel_stride;
  const int64_t weight_stride = row.weights.stride;
  const int64_t lines = row.end_tap - row.first_tap;
  const int64_t line_stride = lines > 1 ? row.dilation * row.in.row_stride : 0;
  const float* const corner = row.in.at(lines > 0 ? row.y(row.first_tap) : 0, left);
  const Vector low = splat(epilogue.low);
  const Vector high = splat(epilogue.high);
  const hn::RebindToSigned<Floats> integers;
  const auto group_starts =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, -static_cast<int>(row.group)));
  for (int64_t next = 0; next < row.in.channels; next += kLanes) {
    const int64_t c = std::min(next, row.in.channels - kLanes);  // The last may repeat some.
    Vector sums[kPixels];
    FERRULE_UNROLL
    for (Vector& sum : sums) sum = load(row.bias + c);
    for (int member = 0; member < (kGrouped ? row.group : 1); ++member) {
      // Each lane takes this input of its own group.
      const auto sources = hn::IndicesFromVec(Floats(), group_starts + hn::Set(integers, member));
      const float* weight = row.weights[row.first_tap * kWidth] + (member * row.member_stride) + c;
      for (int64_t line = 0; line < lines; ++line) {
        Vector weights[kWidth];
        FERRULE_UNROLL
        for (int k = 0; k < kWidth; ++k, advance(weight, weight_stride)) weights[k] = load(weight);
        const float* input = corner + (line * line_stride) + c;
        FERRULE_UNROLL
        for (int64_t i = 0; i < kInputs; ++i, advance(input, pixel_stride)) {
          if (!kInside && (columns & (1U << i)) == 0) continue;
          const Vector value = kGrouped ? hn::TableLookupLanes(load(input), sources) : load(input);
          FERRULE_UNROLL
          for (int64_t k = 0; k < kWidth; ++k) {
            const int64_t pixel = (i - k) / kStride;
            if (i >= k && (i - k) % kStride == 0 && pixel < kPixels) {
              sums[pixel] = fused(value, weights[k], sums[pixel]);
            }
          }
        }
      }
    }
    const Source residual = row.residual.from(out_x, c);
    Sink out = row.out.from(out_x, c);
    FERRULE_UNROLL
    for (int64_t pixel = 0; pixel < kPixels; ++pixel, advance(out.data, out.stride)) {
      if (!kInside && pixel == count) break;
      if (HWY_UNLIKELY(residual.data != nullptr)) sums[pixel] += load(residual[pixel]);
      store(at_most(at_least(sums[pixel], low), high), out.data);
    }
  }
}

template <int kWidth, int kStride, bool kGrouped = false>
void convolve(const Windows& windows, const Row& row, const SplitEpilogue& epilogue) {
  constexpr int64_t kInputs = ((kPixels - 1) * kStride) + kWidth;
  for (int64_t x = 0; x < windows.output_width; x += kPixels) {
    const int64_t count = windows.output_width - x;
    const int64_t left = (x * kStride) - windows.x.pad;
    const unsigned columns = inside(left, kInputs, row.in.width);
    if (count >= kPixels && columns == (1U << kInputs) - 1) {
      convolve_neighbours<kWidth, kStride, kGrouped, true>(row, epilogue, x, count, left, columns);
    } else {
      convolve_neighbours<kWidth, kStride, kGrouped, false>(row, epilogue, x, count, left, columns);
    }
  }
}

using RowFunction = void (*)(const Windows&, const Row&, const SplitEpilogue&);

RowFunction find_row_function(const Depthwise& job) {
  const Slide& x = job.windows.x;
  if (job.group > 1) return x.stride == 1 ? convolve<3, 1, true> : convolve<3, 2, true>;
  if (x.dilation != 1 || x.stride > 2 || job.windows.input.channels < kLanes) return convolve_any;
  if (x.kernel == 1 && x.stride == 1) return convolve<1, 1>;
  if (x.kernel == 3) return x.stride == 1 ? convolve<3, 1> : convolve<3, 2>;
  if (x.kernel == 5) return x.stride == 1 ? convolve<5, 1> : convolve<5, 2>;
  return x.kernel == 7 && x.stride == 1 ? convolve<7, 1> : convolve_any;
}

}  // namespace

void depthwise(const Depthwise& job) {
  const SplitEpilogue epilogue(job.epilogue);
  const RowFunction convolve_row = find_row_function(job);
  const int64_t channels = job.windows.input.channels;
  const int64_t width = job.windows.output_width;
  for (int64_t index = 0; index < job.rows; ++index) {
    const Row row(job, index, epilogue);
    convolve_row(job.windows, row, epilogue);
    if (epilogue.is_quick) continue;
    apply_epilogue(width, channels, {row.out.data, row.out.stride},
                   job.epilogue.from(index * width), row.out);
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
