// A convolution as a matrix product: of the pixels as they lie, or of windows gathered in blocks.
#include <algorithm>
#include <array>
#include <utility>

#include "base/row_walk.h"
#include "cpu/products/product.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

Operand channels_at_end(const Operand& operand) {
  if (!operand) return operand;
  return {operand.permuted(channels_last(operand.rank())), operand.type, operand.buffer};
}

/// The input that so many pixels from `first` on will need a row of output later, taking the
/// picture to be read from top to bottom at an even pace. There is a stretch for each plane.
struct Lookahead {
  Lookahead(const simd::Windows& windows, int64_t first, int64_t pixels) {
    const int64_t line = first / windows.output_width;
    const simd::Picture<const float> in =
        windows.slice(line / windows.slices.output_height, windows.slices.z.kernel - 1);
    const int64_t planes = in.channel_stride == 1 ? 1 : in.channels;
    if (std::cmp_greater(planes, kMaxUpcoming) || windows.y.stride > windows.y.kernel ||
        windows.y.dilation > 1 || in.row_stride < 0 || in.row_stride > 2 * in.width * in.channels) {
      return;
    }
    const int64_t row = (line % windows.slices.output_height * windows.y.stride) - windows.y.pad;
    const int64_t per_pixel = ceil_divide(windows.y.stride * in.row_stride, windows.output_width);
    const int64_t lead =
        (first % windows.output_width) + std::max<int64_t>(pixels - windows.output_width, 0);
    if (row + windows.y.kernel < 0 || row + windows.y.kernel >= in.height) return;
    for (; std::cmp_less(count, planes); ++count) {
      stretches[count] = {in.at(row + windows.y.kernel, 0) + (lead * per_pixel) +
                              (static_cast<int64_t>(count) * in.channel_stride),
                          pixels * per_pixel};
    }
  }

  std::array<simd::Upcoming, kMaxUpcoming> stretches;
  std::size_t count = 0;
};

/// Whether each output pixel is a product of the input pixel at its place, and these lie in runs
/// long enough to repay reading the weights.
bool can_read_in_place(const Operand& x, const simd::Windows& all, const Shape& out) {
  const auto keeps_places = [](const simd::Slide& slide) {
    return slide.kernel == 1 && slide.pad == 0 && slide.stride == 1;
  };
  return keeps_places(all.slices.z) && keeps_places(all.y) && keeps_places(all.x) &&
         std::equal(out.begin() + 2, out.end(), x.shape.begin() + 2) &&
         (has_pixel_rows(x) || out.back() >= 48);
}

/// Whether one channel's windows are long runs that lie far apart, as the frames of a sound do.
bool has_frames(const simd::Windows& all) {
  return all.x.stride > 2 && all.x.kernel >= 8 && all.x.dilation == 1 &&
         all.input.pixel_stride == 1;
}

/// Columns must be long enough to gather in whole vectors. Rows that only one panel reads should
/// not leave the nearest cache, and otherwise they must be many, to repay reading the weights.
int64_t windows_at_once(const PackedMatrix& matrix, bool by_columns) {
  const auto fitting = [&](int64_t words, int64_t least_tiles) {
    return kWholeTiles * std::clamp<int64_t>(words / matrix.words() / kWholeTiles, least_tiles, 10);
  };
  if (by_columns) return fitting(matrix.format == Format::Shorts ? 8'000 : 20'000, 4);
  return matrix.panels.count() == 1 ? fitting(6'000, 1) : fitting(120'000, 3);
}

class DirectConv final : public ConvKernel {
 public:
  DirectConv(const ConvWeights& weights, Stream& stream)
      : ConvKernel(weights), matrices_(weights, weights.format(), nullptr, stream) {}

  std::string_view name() const override {
    if (matrices_[0].format == Format::Shorts) {
      return taps_ == 1 ? "conv 1x1 int16" : "conv direct int16";
    }
    return taps_ == 1 ? "conv 1x1" : "conv direct";
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input == 0 && view.shape[1] <= kFewChannels) return std::nullopt;
    return ConvKernel::needs_copy(input, view);
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    convolve(stream, call.inputs[0], windows(call), matrices_.all(),
             {epilogue_, residual(call), call.outputs[0]});
  }

  GroupMatrices matrices_;
};

}  // namespace

void convolve(Stream& stream, const Operand& x, const simd::Windows& windows,
              std::span<const PackedMatrix> groups, const LayerOutput& output) {
  const Operand& out = output.out;
  const PackedMatrix& any = groups.front();
  const int64_t group_count = std::ssize(groups);
  if (group_count == 1 && can_read_in_place(x, windows, out.shape)) {
    apply_weights(stream, channels_at_end(x), any,
                  {output.epilogue, channels_at_end(output.residual), channels_at_end(out),
                   output.quantization});
    return;
  }
  // Few channels are gathered along the picture's rows, where there are whole vectors to copy.
  const bool by_columns = !is_consecutive(x, 1) || (x.shape[1] == 1 && !has_frames(windows));
  const int64_t pixels = element_count(std::span(out.shape).subspan(2));
  const Blocking blocking(stream, out.shape[0] * group_count, pixels,
                          windows_at_once(any, by_columns), any);
  const BlockLayout layout(any, blocking.block_rows(), by_columns);
  // For shorts, a few windows at a time are gathered as floats.
  const bool encodes = any.format == Format::Shorts;
  const int64_t together =
      by_columns ? blocking.block_rows() : std::clamp<int64_t>(5'000 / any.depth, 2, 16);
  const BlockLayout gathered(any.in_floats(), together, by_columns);

  const auto windows_for = [&](const Blocking::Task& task) {
    simd::Windows part = in_group(windows, task.repeat % group_count, group_count);
    part.input.data += task.repeat / group_count * x.strides[0];
    return part;
  };
  const auto fill = [&](const Blocking::Task& task, Stretch rows, float* block, float* scratch) {
    const auto gather =
        by_columns ? stream.simd.windows.windows_to_columns : stream.simd.windows.windows_to_rows;
    const simd::Windows part = windows_for(task);
    if (!encodes) {
      return gather(part, task.rows.begin + rows.begin, rows.size, layout.sink(block, rows.begin));
    }
    for (int64_t row = rows.begin; row < rows.end(); row += together) {
      const int64_t count = std::min(together, rows.end() - row);
      gather(part, task.rows.begin + row, count, gathered.sink(scratch));
      encode(stream.simd, count, {scratch, gathered.stride}, by_columns,
             groups[task.repeat % group_count], layout.sink(block, row));
    }
  };
  const auto apply = [&](const Blocking::Task& task, const float* block, float* /*scratch*/) {
    const int64_t item = task.repeat / group_count;
    const int64_t group = task.repeat % group_count;
    const auto start = [&](const Operand& y) { return y ? y.offset + (item * y.strides[0]) : 0; };
    const Results results = output.rows(start(out), pixel_stride(out), start(output.residual),
                                        output.residual ? pixel_stride(output.residual) : 0);
    const Lookahead next(windows_for(task), task.rows.begin, task.rows.size);
    multiply(
        stream.simd, task.rows.size, layout.left(block), groups[group], task.panels,
        results.from(task.rows.begin, group * any.panels.columns()),
        std::span(next.stretches).first(any.panels.count() * group_count == 1 ? next.count : 0));
  };
  for_blocks(stream, blocking, layout.size(), encodes ? gathered.size() : 0, fill, apply);
}

KernelPtr make_direct_conv(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<DirectConv>(weights, stream);
}

}  // namespace ferrule::cpu
