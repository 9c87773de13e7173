// A convolution as a matrix product: of the pixels as they lie, or of windows gathered in blocks.
#include <algorithm>
#include <array>
#include <utility>

#include "base/row_walk.h"
#include "cpu/conv.h"
#include "cpu/product.h"

namespace ferrule::cpu {
namespace {

/// Up to this many channels, a picture is read as it lies, in planes or in pixels.
constexpr int64_t kFewChannels = 4;

Operand channels_at_end(const Operand& operand) {
  if (!operand) return operand;
  return {operand.permuted(channels_last(operand.rank())), operand.type, operand.buffer};
}

/// The input that so many pixels from `first` on will need a row of output later, taking the
/// picture to be read from top to bottom at an even pace. There is a stretch for each plane.
struct Lookahead {
  Lookahead(const simd::Windows& windows, int64_t first, int64_t pixels) {
    const simd::Picture<const float>& in = windows.input;
    const int64_t planes = in.channel_stride == 1 ? 1 : in.channels;
    if (std::cmp_greater(planes, kMaxUpcoming) || windows.y.stride > windows.y.kernel ||
        windows.y.dilation > 1 || in.row_stride < 0 || in.row_stride > 2 * in.width * in.channels) {
      return;
    }
    const int64_t row = ((first / windows.output_width) * windows.y.stride) - windows.y.pad;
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

class DirectConv final : public ConvKernel {
 public:
  DirectConv(const ConvWeights& weights, Stream& stream)
      : ConvKernel(weights), depth_(inputs_ * taps_), matrices_(weights, nullptr, stream) {}

  std::string_view name() const override { return taps_ == 1 ? "conv 1x1" : "conv direct"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input == 0 && view.shape[1] <= kFewChannels) return std::nullopt;
    return ConvKernel::needs_copy(input, view);
  }

 private:
  /// Whether each output pixel is a product of the input pixel at its place, and these lie in runs
  /// long enough to repay reading the weights.
  bool can_read_in_place(const Call& call, const simd::Windows& all) const {
    const Operand& x = call.inputs[0];
    const Shape& out = call.outputs[0].shape;
    if (taps_ != 1 || conv_.groups != 1 || all.y.pad != 0 || all.x.pad != 0 || all.y.stride != 1 ||
        all.x.stride != 1 || !std::equal(out.begin() + 2, out.end(), x.shape.begin() + 2)) {
      return false;
    }
    return has_pixel_rows(x) || out.back() >= 48;
  }

  /// Columns must be long enough to gather in whole vectors. Rows that only one panel reads should
  /// not leave the nearest cache, and otherwise they must be many, to repay reading the weights.
  int64_t windows_at_once(bool by_columns) const {
    const auto fitting = [&](int64_t floats, int64_t least_tiles) {
      return kWholeTiles * std::clamp<int64_t>(floats / depth_ / kWholeTiles, least_tiles, 10);
    };
    if (by_columns) return fitting(20'000, 4);
    return matrices_.panels.count() == 1 ? fitting(6'000, 1) : fitting(120'000, 3);
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    if (can_read_in_place(call, all)) {
      apply_weights(stream, channels_at_end(call.inputs[0]), matrices_[0], epilogue_,
                    channels_at_end(residual(call)), channels_at_end(out));
      return;
    }
    // Few channels are gathered along the picture's rows, where there are whole vectors to copy.
    const bool by_columns = !is_consecutive(call.inputs[0], 1) || all.input.channels == 1;
    const int64_t pixels = element_count(std::span(out.shape).subspan(2));
    const int64_t most_rows = windows_at_once(by_columns);
    const Blocking blocking(stream, out.shape[0] * conv_.groups, pixels, most_rows, matrices_[0]);
    const int64_t stride = skewed(by_columns ? blocking.block_rows() : depth_);
    const int64_t block_floats = stride * (by_columns ? depth_ : blocking.block_rows());

    const auto windows_of = [&](const Blocking::Task& task) {
      return in_group(in_picture(all, call, task.repeat / conv_.groups),
                      task.repeat % conv_.groups);
    };
    const auto gather = [&](const Blocking::Task& task, float* block) {
      (by_columns ? stream.simd.windows_to_columns : stream.simd.windows_to_rows)(
          windows_of(task), task.rows.begin, task.rows.size, {block, stride});
    };
    const auto apply = [&](const Blocking::Task& task, const float* block) {
      const auto& [repeat, rows, panels] = task;
      const int64_t item = repeat / conv_.groups;
      const int64_t group = repeat % conv_.groups;
      const Lookahead next(windows_of(task), rows.begin, rows.size);
      multiply(stream.simd, rows.size,
               by_columns ? simd::Left{block, 1, stride} : simd::Left{block, stride},
               matrices_[group], panels, finish(call, item).from(rows.begin, group * outputs_),
               pixel_rows<float>(out, item).from(rows.begin, group * outputs_),
               std::span(next.stretches)
                   .first(matrices_.panels.count() * conv_.groups == 1 ? next.count : 0));
    };
    if (blocking.groups == 1) {
      stream.for_each(blocking.tasks(), block_floats, [&](int64_t index, float* block) {
        gather(blocking.task(index), block);
        apply(blocking.task(index), block);
      });
      return;
    }
    // There are few blocks, and several tasks read each. It is gathered once, for all of them.
    const int64_t blocks = blocking.repeats * blocking.blocks;
    float* const gathered = stream.shared_scratch(checked_multiply(blocks, block_floats));
    stream.for_each(blocks, 0, [&](int64_t block, float* /*scratch*/) {
      gather(blocking.task(block * blocking.groups), gathered + (block * block_floats));
    });
    stream.for_each(blocking.tasks(), 0, [&](int64_t index, float* /*scratch*/) {
      apply(blocking.task(index), gathered + (index / blocking.groups * block_floats));
    });
  }

  int64_t depth_;
  GroupMatrices matrices_;
};

}  // namespace

KernelPtr make_direct_conv(const ConvWeights& weights, Stream& stream) {
  return std::make_unique<DirectConv>(weights, stream);
}

}  // namespace ferrule::cpu
