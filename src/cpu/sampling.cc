// Resize and GridSample: each output pixel is a blend of a few input pixels.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/pictures.h"
#include "graph/evaluate.h"
#include "ops/grid_sample.h"
#include "ops/resize.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The pixels that make one output pixel.
class Mix {
 public:
  /// A bicubic sample's.
  static constexpr int64_t kMaxPixels = 16;

  void add(const float* pixel, float weight) {
    pixels_[count_] = pixel;
    weights_[count_++] = weight;
  }

  void write(const simd::Routines& simd, int64_t channels, float* out) const {
    if (count_ == 1 && weights_[0] == 1) {
      std::copy_n(pixels_[0], channels, out);
    } else {
      simd.blend({pixels_.data(), count_}, weights_.data(), channels, out);
    }
  }

 private:
  std::array<const float*, kMaxPixels> pixels_;
  std::array<float, kMaxPixels> weights_;
  std::size_t count_ = 0;
};

/// Calls `sample(item, y, x, out)` for each pixel of the output.
template <class Sample>
void for_each_pixel(Stream& stream, const Operand& output, int64_t taps, const Sample& sample) {
  const int64_t height = output.shape[2];
  const int64_t work_per_row = output.shape[3] * output.shape[1] * taps;
  stream.for_stretches(output.shape[0] * height, work_per_row, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t item = index / height;
      const int64_t y = index % height;
      const auto out = picture<float>(output, item);
      for (int64_t x = 0; x < out.width; ++x) sample(item, y, x, out.at(y, x));
    }
  });
}

class SamplingKernel : public PictureKernel {
 public:
  bool can_write(const Strided& view) const final { return is_consecutive(view, 1); }
};

class ResizeKernel final : public SamplingKernel {
 public:
  explicit ResizeKernel(const ops::Resize& op) : op_(op) {}

  std::string_view name() const override { return "resize"; }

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

  void compute(const Call& call, Stream& stream) const override {
    const std::vector<ops::Taps> axes = taps(call);
    const ops::Taps& down = axes[2];
    const ops::Taps& across = axes[3];
    if (!axes[0].is_identity || !axes[1].is_identity || !down.outside.empty() ||
        !across.outside.empty() || down.width * across.width > Mix::kMaxPixels) {
      runtime::run_plain(op_, call);
      return;
    }
    const auto sample = [&](int64_t item, int64_t y, int64_t x, float* out) {
      const auto in = picture<const float>(call.inputs[0], item);
      Mix mix;
      for (int64_t i = y * down.width; i < (y + 1) * down.width; ++i) {
        for (int64_t j = x * across.width; j < (x + 1) * across.width; ++j) {
          const auto weight = static_cast<float>(down.weights[i] * across.weights[j]);
          if (weight != 0) mix.add(in.at(down.indices[i], across.indices[j]), weight);
        }
      }
      mix.write(stream.simd, in.channels, out);
    };
    for_each_pixel(stream, call.outputs[0], down.width * across.width, sample);
  }

  ops::Resize op_;
};

/// Bilinear, with zeros outside the picture.
class GridSampleKernel final : public SamplingKernel {
 public:
  explicit GridSampleKernel(bool align_corners) : align_corners_(align_corners) {}

  std::string_view name() const override { return "grid sample"; }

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
    for_each_pixel(stream, call.outputs[0], 4, sample);
  }

  bool align_corners_;
};

bool has_rank_four(const Value& value) { return value.shape && value.rank() == 4; }

}  // namespace

KernelPtr lower_sampling(const Node& node, const Lowering& /*lowering*/) {
  if (!has_rank_four(*node.inputs[0])) return nullptr;
  if (const auto* resize = node.as<ops::Resize>()) return std::make_unique<ResizeKernel>(*resize);
  const auto* op = node.as<ops::GridSample>();
  if (op == nullptr || op->mode != ops::GridSample::Mode::Linear ||
      op->padding != ops::GridSample::Padding::Zeros || node.inputs[1]->type != DataType::Float32) {
    return nullptr;
  }
  return std::make_unique<GridSampleKernel>(op->align_corners);
}

}  // namespace ferrule::cpu
