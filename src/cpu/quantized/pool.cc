// Pools that stay in bytes.
#include <algorithm>
#include <cstring>

#include "cpu/quantized/quantized.h"
#include "cpu/simd/sampling.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/pictures.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "ops/windows/pool.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// Takes the maximum downwards into a padded row, and then across that.
class ByteMaxPool final : public PictureKernel {
 public:
  explicit ByteMaxPool(const ops::MaxPool& op) : op_(op) {}

  std::string_view name() const override { return "max pool"; }

 private:
  /// Windows that overhang a picture by more are left to the plain kernel.
  static constexpr int64_t kMostPadding = 4096;

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const auto axes = two_axes(op_.axes(x.shape));
    const ops::WindowAxis& down = axes[0];
    const ops::WindowAxis& across = axes[1];
    const int64_t channels = x.shape[1];
    const int64_t padded_width =
        std::max(across.pad_begin + across.input, ((across.output - 1) * across.stride) +
                                                      ((across.kernel - 1) * across.dilation) + 1);
    if (padded_width > across.input + kMostPadding || element_count(x.shape) == 0) {
      runtime::run_plain(op_, call, stream);
      return;
    }
    const std::uint8_t flip = encoding_of(x.type, {}, {}).flip;
    const int64_t lines = x.shape[0] * down.output;
    const int64_t tasks = std::min(lines, stream.tasks_for(lines * padded_width * channels / 4));
    const auto pool = [&](int64_t task, float* scratch) {
      auto* const row = reinterpret_cast<std::uint8_t*>(scratch);
      std::memset(row, flip, padded_width * channels);  // The lowest byte.
      const Stretch stretch(lines, tasks, task);
      for (int64_t line = stretch.begin; line < stretch.end(); ++line) {
        const auto in = picture<const std::uint8_t>(x, line / down.output);
        const auto out = picture<std::uint8_t>(call.outputs[0], line / down.output);
        int64_t top = (line % down.output * down.stride) - down.pad_begin;
        const int64_t end = std::min(top + ((down.kernel - 1) * down.dilation) + 1, in.height);
        if (top < 0) top += round_up(-top, down.dilation);
        const int64_t taps = top < end ? ceil_divide(end - top, down.dilation) : 0;
        stream.simd.largest_bytes(in.width, channels,
                                  {in.at(taps > 0 ? top : 0, 0), in.pixel_stride}, taps,
                                  taps > 1 ? down.dilation * in.row_stride : 0, flip,
                                  {row + (across.pad_begin * channels), channels});
        stream.simd.largest_bytes(out.width, channels, {row, across.stride * channels},
                                  across.kernel, across.dilation * channels, flip,
                                  {out.at(line % down.output, 0), out.pixel_stride});
      }
    };
    stream.for_each(tasks, ceil_divide(padded_width * channels, 4), pool);
  }

  ops::MaxPool op_;
};

class ByteAverage final : public PictureKernel {
 public:
  std::string_view name() const override { return "average int8"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input > 0 || has_pixel_rows(view) || view.is_dense()) return std::nullopt;
    return channels_last(view.rank());
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    constexpr int64_t kAtOnce = 256;  // Of channels, and of pixels.
    const Operand& x = call.inputs[0];
    const simd::Encoding encoding = encoding_of(x.type, call.inputs[1], call.inputs[2]);
    const int64_t pixels = x.shape[2] * x.shape[3];
    const int64_t parts = ceil_divide(x.shape[1], kAtOnce);
    const bool is_planar = x.is_dense() && pixels > 1;
    const auto average = [&](int64_t item, int64_t first) {
      const int64_t count = std::min(kAtOnce, x.shape[1] - first);
      const auto in = pixel_rows<const std::uint8_t>(x, item);
      std::array<double, kAtOnce> sums;
      sums.fill(static_cast<double>(-encoding.zero * pixels));
      if (is_planar) {
        stream.simd.windows.sampling.sum_byte_rows(
            count, pixels, {in.data + (first * pixels), pixels}, encoding.flip, sums.data());
      }
      for (int64_t p = 0; !is_planar && p < pixels; p += kAtOnce) {
        stream.simd.sum_bytes(std::min(kAtOnce, pixels - p), count, in.from(p, first),
                              encoding.flip, sums.data());
      }
      float* const out = picture<float>(call.outputs[0], item).data + first;
      for (int64_t c = 0; c < count; ++c) {
        out[c] = static_cast<float>(sums[c] / static_cast<double>(std::max<int64_t>(pixels, 1)) *
                                    encoding.scale);
      }
    };
    stream.for_stretches(x.shape[0] * parts, pixels * kAtOnce / 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) average(i / parts, i % parts * kAtOnce);
    });
  }
};

}  // namespace

KernelPtr lower_byte_pool(const Node& node, const Lowering& /*lowering*/) {
  if (node.as<ops::QuantizedAverage>() != nullptr) return std::make_unique<ByteAverage>();
  if (!ops::is_byte(node.outputs[0]->type) || node.outputs.size() > 1) return nullptr;
  const auto* pool = node.as<ops::MaxPool>();
  const std::size_t axes = pool != nullptr ? pool->window.kernel_shape.size() : 0;
  return axes == 1 || axes == 2 ? std::make_unique<ByteMaxPool>(*pool) : nullptr;
}

}  // namespace ferrule::cpu
