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

/// The taps of one output position along an axis that are inside the input.
struct InnerTaps {
  InnerTaps(const Slide& slide, int64_t output, int64_t size) {
    const int64_t start = (output * slide.stride) - slide.pad;
    int64_t end = slide.kernel;
    while (first < end && start + (first * slide.dilation) < 0) ++first;
    while (end > first && start + ((end - 1) * slide.dilation) >= size) --end;
    count = end - first;
    input = count > 0 ? start + (first * slide.dilation) : 0;
    step = count > 1 ? slide.dilation : 0;
  }

  int64_t first = 0;
  int64_t count;
  int64_t input;  // What the first reads.
  int64_t step;
};

/// One output row. It reads so many lines in each of so many slices, which are all inside the
/// input.
struct Row {
  Row(const Depthwise& job, int64_t index, const SplitEpilogue& epilogue)
      : in(job.windows.input),
        weights{job.weights, (in.channels + kLanes - 1) / kLanes * kLanes},
        bias(job.bias),
        group(job.group),
        slice_weights(job.windows.y.kernel * job.windows.x.kernel * weights.stride),
        member_weights(job.windows.slices.z.kernel * slice_weights),
        out(job.out.from(index * job.windows.output_width)),
        residual(epilogue.residual.from(index * job.windows.output_width)) {
    const Slices& volume = job.windows.slices;
    const int64_t row = job.first_row + index;
    const InnerTaps deep(volume.z, row / volume.output_height, volume.count);
    const InnerTaps down(job.windows.y, row % volume.output_height, in.height);
    slices = deep.count;
    slice_stride = deep.step * volume.stride;
    lines = down.count;
    line_stride = down.step * in.row_stride;
    in.data += (deep.input * volume.stride) + (down.input * in.row_stride);
    if (slices == 0 || lines == 0) return;
    weights.data = weights[down.first * job.windows.x.kernel] + (deep.first * slice_weights);
  }

  HWY_INLINE void write(Vector sum, const SplitEpilogue& epilogue, int64_t x, int64_t c,
                        int64_t lanes) const {
    if (residual.data != nullptr) sum += load(residual[x] + c, lanes);
    store(epilogue.clips ? epilogue.clip(sum) : sum, out[x] + c, lanes);
  }

  Picture<const float> in;  // From the first line on, like the weights.
  Source weights;
  const float* bias;
  int64_t group;
  int64_t slice_weights;
  int64_t member_weights;  // Those of each of a group's inputs.
  int64_t slices;
  int64_t slice_stride;
  int64_t lines;
  int64_t line_stride;
  Sink out;
  Source residual;
};

constexpr int64_t kPixels = 8;

/// So many neighbours, which all have the same taps inside the picture.
template <int kCount>
HWY_INLINE void convolve_alike(const Slide& across, const InnerTaps& taps, const Row& row,
                               const SplitEpilogue& epilogue, int64_t out_x) {
  const int64_t apart = across.stride * row.in.pixel_stride;
  for (int64_t c = 0; c < row.in.channels; c += kLanes) {
    const int64_t lanes = row.in.channels - c;
    Vector sums[kCount];
    FERRULE_UNROLL
    for (Vector& sum : sums) sum = load(row.bias + c);
    for (int64_t slice = 0; slice < row.slices; ++slice) {
      for (int64_t line = 0; line < row.lines; ++line) {
        const float* const inputs =
            row.in.data + (slice * row.slice_stride) + (line * row.line_stride) + c;
        const Source weights =
            row.weights.from((line * across.kernel) + taps.first, (slice * row.slice_weights) + c);
        for (int64_t k = 0; k < taps.count; ++k) {
          const float* const input =
              inputs + ((taps.input + (k * taps.step)) * row.in.pixel_stride);
          const Vector weight = load(weights[k]);
          FERRULE_UNROLL
          for (int64_t p = 0; p < kCount; ++p)
            sums[p] = fused(load(input + (p * apart), lanes), weight, sums[p]);
        }
      }
    }
    FERRULE_UNROLL
    for (int64_t p = 0; p < kCount; ++p) row.write(sums[p], epilogue, out_x + p, c, lanes);
  }
}

/// Any window.
void convolve_any(const Windows& windows, const Row& row, const SplitEpilogue& epilogue) {
  for (int64_t x = 0; x < windows.output_width;) {
    const InnerTaps taps(windows.x, x, row.in.width);
    const InnerTaps last(windows.x, x + kPixels - 1, row.in.width);
    if (x + kPixels <= windows.output_width && last.first == taps.first &&
        last.count == taps.count) {
      convolve_alike<kPixels>(windows.x, taps, row, epilogue, x);
      x += kPixels;
    } else {
      convolve_alike<1>(windows.x, taps, row, epilogue, x++);
    }
  }
}

/// Up to kPixels neighbours at once, so that each input is loaded once for all that read it. Unless
/// `kInside`, bit `i` of `columns` says whether input `left + i` is inside the picture.
template <int kWidth, int kStride, bool kGrouped, bool kInside>
HWY_NOINLINE void convolve_neighbours(const Row& row, const SplitEpilogue& epilogue, int64_t out_x,
                                      int64_t count, int64_t left, unsigned columns) {
  constexpr int64_t kInputs = ((kPixels - 1) * kStride) + kWidth;
  const int64_t pixel_stride = row.in.pixel_stride;
  const int64_t weight_stride = row.weights.stride;
  const int64_t lines = row.lines;
  const int64_t all_lines = row.slices * lines;
  const int64_t line_stride = row.line_stride;
  const float* const corner = row.in.at(0, left);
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
      const float* weight = row.weights.data + (member * row.member_weights) + c;
      const float* line_start = corner + c;
      for (int64_t line = 0, slice_end = lines; line < all_lines; ++line) {
        if (HWY_UNLIKELY(line == slice_end)) {
          slice_end += lines;
          weight += row.slice_weights - (lines * kWidth * weight_stride);
          line_start += row.slice_stride - (lines * line_stride);
        }
        Vector weights[kWidth];
        FERRULE_UNROLL
        for (int k = 0; k < kWidth; ++k, advance(weight, weight_stride)) weights[k] = load(weight);
        const float* input = line_start;
        advance(line_start, line_stride);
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
