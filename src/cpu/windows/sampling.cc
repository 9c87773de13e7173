// Resize and GridSample: each output pixel is a blend of a few input pixels.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu/simd/windows.h"
#include "cpu/windows/pictures.h"
#include "graph/evaluate.h"
#include "ops/windows/grid_sample.h"
#include "ops/windows/resize.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The pixels that make one output pixel.
class Mix {
 public:
  static constexpr int64_t kMaxPixels = 16;

  void add(const float* pixel, float weight) {
    pixels_[count_] = pixel;
    weights_[count_++] = weight;
  }

  void write(const simd::Routines& simd, int64_t channels, float* out) const {
    if (count_ == 1 && weights_[0] == 1) {
      std::copy_n(pixels_[0], channels, out);
    } else {
      simd.windows.blend({pixels_.data(), count_}, weights_.data(), channels, out);
    }
  }

 private:
  std::array<const float*, kMaxPixels> pixels_;
  std::array<float, kMaxPixels> weights_;
  std::size_t count_ = 0;
};

/// An output row at a time: the input rows are blended, and then that row's pixels.
class ResizeKernel final : public Kernel {
 public:
  /// `axes` are the batch, the channels, the height and the width.
  ResizeKernel(const ops::Resize& op, AxisOrder axes) : op_(op), axes_(std::move(axes)) {}

  std::string_view name() const override { return "resize"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input > 0) return Kernel::needs_copy(input, view);
    return can_write(view) ? std::nullopt : std::optional(output_order({}, {}));
  }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& /*output*/) const override {
    return {axes_[0], axes_[2], axes_[3], axes_[1]};
  }

  bool can_write(const Strided& view) const override { return is_consecutive(view, axes_[1]); }

 private:
  std::vector<ops::Taps> taps(const Call& call) const {
    std::vector<Tensor> parameters(1);
    for (const Operand& input : std::span(call.inputs).subspan(1)) {
      parameters.push_back(runtime::to_tensor(input));
    }
    const TensorFacts known(parameters);
    const Fact x{DataType::Float32, to_dims(call.inputs[0].shape)};
    std::vector<const Fact*> facts(InputFacts(known).begin(), InputFacts(known).end());
    facts[0] = &x;
    return op_.taps(facts);
  }

  /// Row `y` of the picture resized downwards only. It may be made in `scratch`.
  static simd::Source blend_rows(const simd::Routines& simd, const simd::Picture<const float>& in,
                                 const ops::Taps& down, int64_t y, float* scratch) {
    const int64_t first = y * down.width;
    if (down.width == 1 && down.weights[first] == 1)
      return {in.at(down.indices[first], 0), in.pixel_stride};
    const int64_t together = in.pixel_stride == in.channels ? in.width : 1;
    for (int64_t x = 0; x < in.width; x += together) {
      Mix mix;
      for (int64_t i = first; i < first + down.width; ++i) {
        if (down.weights[i] != 0)
          mix.add(in.at(down.indices[i], x), static_cast<float>(down.weights[i]));
      }
      mix.write(simd, together * in.channels, scratch + (x * in.channels));
    }
    return {scratch, in.channels};
  }

  static void blend_pixels(const simd::Routines& simd, simd::Source row, const ops::Taps& across,
                           int64_t width, int64_t channels, simd::Sink out) {
    const int64_t count = across.width;
    for (int64_t x = 0; channels >= 8 && x < width; ++x) {
      Mix mix;
      for (int64_t i = x * count; i < (x + 1) * count; ++i) {
        if (across.weights[i] != 0)
          mix.add(row[across.indices[i]], static_cast<float>(across.weights[i]));
      }
      mix.write(simd, channels, out[x]);
    }
    for (int64_t c = 0; channels < 8 && c < channels; ++c) {
      for (int64_t x = 0; x < width; ++x) {
        double sum = -0.0;
        for (int64_t i = x * count; i < (x + 1) * count; ++i) {
          if (across.weights[i] != 0) sum += across.weights[i] * row[across.indices[i]][c];
        }
        out[x][c] = static_cast<float>(sum);
      }
    }
  }

  /// Bytes are only ever selected.
  static void copy_pixels(Stream& stream, const Operand& x, const ops::Taps& down,
                          const ops::Taps& across, const Operand& y) {
    const int64_t work_each = ceil_divide(y.shape[3] * y.shape[1], 4);
    stream.for_stretches(y.shape[0] * y.shape[2], work_each, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const auto in = picture<const std::uint8_t>(x, line / y.shape[2]);
        const auto out = picture<std::uint8_t>(y, line / y.shape[2]);
        const int64_t row = line % out.height;
        for (int64_t i = 0; i < out.width; ++i) {
          const std::uint8_t* const pixel = in.at(down.indices[row], across.indices[i]);
          if (out.channels == 1) {
            *out.at(row, i) = *pixel;
          } else {
            std::memcpy(out.at(row, i), pixel, out.channels);
          }
        }
      }
    });
  }

  void compute(const Call& call, Stream& stream) const override {
    const std::vector<ops::Taps> all = taps(call);
    const ops::Taps& down = all[axes_[2]];
    const ops::Taps& across = all[axes_[3]];
    if (!all[axes_[0]].is_identity || !all[axes_[1]].is_identity || !down.outside.empty() ||
        !across.outside.empty() || std::max(down.width, across.width) > Mix::kMaxPixels) {
      runtime::run_plain(op_, call, stream);
      return;
    }
    const Operand x{call.inputs[0].permuted(axes_), call.inputs[0].type, call.inputs[0].buffer};
    const Operand y{call.outputs[0].permuted(axes_), x.type, call.outputs[0].buffer};
    if (x.type != DataType::Float32) {
      copy_pixels(stream, x, down, across, y);
      return;
    }
    const int64_t lines = y.shape[0] * y.shape[2];
    const int64_t tasks = std::min(lines, stream.tasks_for(element_count(y.shape) * across.width));
    stream.for_each(tasks, x.shape[3] * x.shape[1], [&](int64_t task, float* scratch) {
      const Stretch stretch(lines, tasks, task);
      for (int64_t line = stretch.begin; line < stretch.end(); ++line) {
        const auto in = picture<const float>(x, line / y.shape[2]);
        const auto out = picture<float>(y, line / y.shape[2]);
        blend_pixels(stream.simd, blend_rows(stream.simd, in, down, line % out.height, scratch),
                     across, out.width, out.channels,
                     {out.at(line % out.height, 0), out.pixel_stride});
      }
    });
  }

  ops::Resize op_;
  AxisOrder axes_;
};

/// Bilinear, with zeros outside the picture.
class GridSampleKernel final : public PictureKernel {
 public:
  explicit GridSampleKernel(bool align_corners) : align_corners_(align_corners) {}

  std::string_view name() const override { return "grid sample"; }
  bool can_write(const Strided& view) const override { return is_consecutive(view, 1); }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? PictureKernel::needs_copy(input, view) : std::nullopt;
  }

 private:
  /// From -1 to 1, to pixels. Places far outside are all alike.
  double position(float coordinate, int64_t size) const {
    const auto extent = static_cast<double>(size);
    const double share = (static_cast<double>(coordinate) + 1) / 2;
    return std::clamp(align_corners_ ? share * (extent - 1) : (share * extent) - 0.5, -2.0, extent);
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& grid = call.inputs[1];
    const auto sample = [&](int64_t item, int64_t row, int64_t column, float* out) {
      const auto in = picture<const float>(call.inputs[0], item);
      const float* point = grid.first<float>() + (item * grid.strides[0]) +
                           (row * grid.strides[1]) + (column * grid.strides[2]);
      const double x = position(point[0], in.width);
      const double y = position(point[grid.strides[3]], in.height);
      if (std::isnan(x + y)) {
        std::fill_n(out, in.channels, std::numeric_limits<float>::quiet_NaN());
        return;
      }
      const int64_t left = static_cast<int64_t>(x + 2) - 2;
      const int64_t top = static_cast<int64_t>(y + 2) - 2;
      Mix mix;
      for (int64_t i = std::max<int64_t>(top, 0); i < std::min(top + 2, in.height); ++i) {
        for (int64_t j = std::max<int64_t>(left, 0); j < std::min(left + 2, in.width); ++j) {
          mix.add(in.at(i, j), static_cast<float>((1 - std::abs(y - static_cast<double>(i))) *
                                                  (1 - std::abs(x - static_cast<double>(j)))));
        }
      }
      mix.write(stream.simd, in.channels, out);
    };
    const Shape& shape = call.outputs[0].shape;
    stream.for_stretches(shape[0] * shape[2], 4 * shape[1] * shape[3],
                         [&](int64_t begin, int64_t end) {
                           for (int64_t line = begin; line < end; ++line) {
                             const int64_t item = line / shape[2];
                             const int64_t row = line % shape[2];
                             const auto out = picture<float>(call.outputs[0], item);
                             for (int64_t x = 0; x < out.width; ++x)
                               sample(item, row, x, out.at(row, x));
                           }
                         });
  }

  bool align_corners_;
};

bool has_rank_four(const Value& value) { return value.shape && value.rank() == 4; }

}  // namespace

KernelPtr lower_sampling(const Node& node, const Lowering& /*lowering*/) {
  if (!has_rank_four(*node.inputs[0])) return nullptr;
  if (const auto* resize = node.as<ops::Resize>()) {
    // TensorFlow's pictures have their channels on the last axis.
    const auto keeps = [&](std::size_t axis) {
      return has_rank_four(*node.outputs[0]) &&
             node.outputs[0]->dims()[axis] == node.inputs[0]->dims()[axis];
    };
    return std::make_unique<ResizeKernel>(
        *resize, keeps(3) && !keeps(1) ? AxisOrder{0, 3, 1, 2} : row_major(4));
  }
  const auto* op = node.as<ops::GridSample>();
  if (op == nullptr || op->mode != ops::GridSample::Mode::Linear ||
      op->padding != ops::GridSample::Padding::Zeros || node.inputs[1]->type != DataType::Float32) {
    return nullptr;
  }
  return std::make_unique<GridSampleKernel>(op->align_corners);
}

}  // namespace ferrule::cpu
