// Convolutions of bytes that treat each channel alone.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/format.h"
#include "cpu/products/matrix.h"
#include "cpu/products/product.h"
#include "cpu/quantized/quantized.h"
#include "cpu/simd/elementwise.h"
#include "cpu/windows/pictures.h"
#include "ops/quantized/fused.h"

namespace ferrule::cpu {
namespace {

class ByteDepthwiseKernel final : public PictureKernel {
 public:
  ByteDepthwiseKernel(const Node& node, const ops::Conv& conv, const Lowering& lowering)
      : conv_(conv),
        epilogue_(node.as<ops::QuantizedProduct>()->epilogue),
        shape_(node.inputs[Input::kWeights]->data.shape()),
        channels_(shape_[0]),
        taps_(element_count(shape_) / channels_),
        padded_(round_up(channels_, lowering.stream.simd.lanes)),
        depth_(lowering.stream.simd.depthwise_quads != nullptr && has_signed_weights(node) ? 4 : 2),
        layers_(ceil_divide(height(), depth_)),
        band_(shape_.size() == 4 && conv.window.dilation(0) == 1
                  ? 1 + (((layers_ * depth_) - height()) / conv.window.stride(0))
                  : 1),
        weights_(packed(node, lowering)),
        scales_(per_channel(node.inputs[Input::kWeightScale])),
        bias_(per_channel(node.inputs[Input::kBias])),
        bound_(node) {}

  std::string_view name() const override { return "conv depthwise int8"; }

  bool has_packed(std::size_t input) const override {
    return input == Input::kWeights || input == Input::kWeightZero ||
           input == Input::kWeightScale || input == Input::kBias;
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input != Input::kResidual) return PictureKernel::needs_copy(input, view);
    return has_pixel_rows(view) ? std::nullopt : std::optional(channels_last(view.rank()));
  }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape) * taps_);
  }

 private:
  using Input = ops::QuantizedProduct::Input;

  /// So many floats of interleaved inputs stay in the nearest cache.
  static constexpr int64_t kTileFloats = 3'000;

  int64_t height() const { return taps_ / shape_.back(); }

  /// The size of the weights for one output row.
  int64_t weight_floats() const { return (1 + (layers_ * shape_.back())) * padded_; }

  /// A byte of the weights, or of their zero point, as the number that it is.
  static int number_at(const Value* bytes, int64_t index) {
    if (bytes == nullptr) return 0;
    const auto byte = std::to_integer<int>(bytes->data.bytes()[index % bytes->data.size()]);
    return bytes->type == DataType::Int8 ? (byte ^ 128) - 128 : byte;
  }

  /// Whether any weight less its zero point fits in a signed byte.
  bool has_signed_weights(const Node& node) const {
    const int middle = node.inputs[Input::kWeights]->type == DataType::Int8 ? 0 : 128;
    for (int64_t c = 0; c < channels_; ++c) {
      if (number_at(node.inputs[Input::kWeightZero], c) != middle) return false;
    }
    return true;
  }

  Floats packed(const Node& node, const Lowering& lowering) const {
    const Value* weights = node.inputs[Input::kWeights];
    const Value* zero = node.inputs[Input::kWeightZero];
    const int64_t width = shape_.back();
    const int64_t stride = conv_.window.stride(0);
    const int64_t count = band_ * weight_floats();
    const auto pack = [&](float* out) {
      const int64_t bits = 32 / depth_;
      std::vector<std::uint32_t> all(count);
      for (int64_t i = 0; i < channels_ * taps_; ++i) {
        const int64_t c = i / taps_;
        const std::uint32_t weight = number_at(weights, i) - number_at(zero, c);
        for (int64_t row = 0; row < band_; ++row) {
          const simd::Rows<std::uint32_t> lanes{&all[(row * weight_floats()) + c], padded_};
          const int64_t y = (i % taps_ / width) + (row * stride);
          *lanes[0] += weight;
          *lanes[1 + (y / depth_ * width) + (i % width)] |= (weight & ((1U << bits) - 1))
                                                            << (y % depth_ * bits);
        }
      }
      std::memcpy(out, all.data(), count * sizeof(float));
    };
    std::string form = format("depthwise bytes {} {} {} {} ", taps_, width, band_, stride);
    for (int64_t c = 0; c < channels_; ++c) form += static_cast<char>(number_at(zero, c));
    return Floats::shared(lowering.packed, weights, std::move(form), count, pack);
  }

  Floats per_channel(const Value* constant) const {
    return Floats::padded(constant_floats(constant), channels_, padded_);
  }

  void compute(const Call& call, Stream& stream) const override {
    const simd::Routines& simd = stream.simd;
    const std::vector<Operand>& in = call.inputs;
    const Operand& x = in[Input::kX];
    const Operand& y = call.outputs[0];
    const auto axes = two_axes(conv_.axes(x.shape, shape_));
    const ops::WindowAxis& down = axes[0];
    const ops::WindowAxis& across = axes[1];
    const simd::Encoding encoding =
        encoding_of(y.type, in[Input::kOutputScale], in[Input::kOutputZero]);

    // A row is cut into tiles of whole fours of pixels. The last takes what is left over.
    const int64_t fours = std::max<int64_t>(across.output / 4, 1);
    const int64_t fitting = kTileFloats / (4 * layers_ * across.stride * channels_);
    const int64_t tiles = ceil_divide(fours, std::max<int64_t>(fitting, 2));
    simd::ByteDepthwise all{.y = {down.kernel, down.stride, down.dilation, down.pad_begin},
                            .x = {across.kernel, across.stride, across.dilation, across.pad_begin},
                            .pixels = (4 * ceil_divide(fours, tiles)) + 3,
                            .encoding = encoding_of(x.type, in[Input::kScale], in[Input::kZero]),
                            .scales = scales_.data(),
                            .bias = bias_.data()};
    const std::optional<simd::Levels> levels =
        across.output < 4 || channels_ < simd.lanes ? std::nullopt : bound_.levels(simd, call);
    if (levels) {
      all.factor = 1 / encoding.scale;
      all.levels = *levels;
    }
    const int64_t stacked = round_up(layers_ * all.columns() * channels_, 16) + (4 * simd.lanes);
    const auto convolve = depth_ == 4 ? simd.depthwise_quads : simd.depthwise_pairs;

    const auto convolve_tile = [&](simd::ByteDepthwise& job, int64_t item, int64_t first) {
      const simd::Epilogue epilogue{epilogue_.before,
                                    pixel_rows<const float>(in[Input::kResidual], item).from(first),
                                    epilogue_.after};
      const bool gives_floats = y.type == DataType::Float32;
      if (!gives_floats) job.bytes = pixel_rows<std::uint8_t>(y, item).from(first);
      if (!levels) {
        job.floats = gives_floats ? pixel_rows<float>(y, item).from(first)
                                  : simd::Sink{job.scratch + stacked, channels_};
      }
      convolve(job);
      const simd::Source sums{job.floats.data, job.floats.stride};
      if (!levels)
        simd.elementwise.apply_epilogue(job.pixels, channels_, sums, epilogue, job.floats);
      if (!levels && !gives_floats) simd.quantize(job.pixels, channels_, sums, encoding, job.bytes);
      if (const Operand& table = in[Input::kTable]) {
        simd.look_up(job.pixels, channels_, {job.bytes.data, job.bytes.stride},
                     table.first<std::uint8_t>(), job.bytes);
      }
    };
    const int64_t bands = ceil_divide(down.output, band_);
    const int64_t count = x.shape[0] * bands * tiles;
    const int64_t tasks = std::min(count, stream.tasks_for(element_count(y.shape) * layers_));
    stream.for_each(tasks, stacked + (all.pixels * channels_), [&](int64_t task, float* scratch) {
      simd::ByteDepthwise job = all;
      job.scratch = scratch;
      const Stretch share(count, tasks, task);
      for (int64_t index = share.begin; index < share.end(); ++index) {
        const int64_t item = index / tiles / bands;
        const int64_t top = index / tiles % bands * band_;
        const int64_t rows = std::min(band_, down.output - top);
        const Stretch tile(fours, tiles, index % tiles);
        job.input = picture<const std::uint8_t>(x, item);
        job.y.pad = down.pad_begin - (top * down.stride);
        job.x.pad = across.pad_begin - (4 * tile.begin * across.stride);
        job.pixels = tile.end() == fours ? across.output - (4 * tile.begin) : 4 * tile.size;
        for (int64_t row = 0; row < rows; ++row) {
          job.fresh_rows = row == 0 ? down.kernel + ((rows - 1) * down.stride) : 0;
          job.weights = {weights_.data() + (row * weight_floats()), padded_};
          convolve_tile(job, item, ((top + row) * across.output) + (4 * tile.begin));
        }
      }
    });
  }

  ops::Conv conv_;
  ops::Epilogue epilogue_;
  Shape shape_;  // Of the weights.
  int64_t channels_;
  int64_t taps_;
  int64_t padded_;
  int64_t depth_;   // The rows of a window that share a lane.
  int64_t layers_;  // The lanes that a column of a window takes.
  int64_t band_;    // The output rows whose windows fit in the same layers.
  Floats weights_;  // For each of those.
  Floats scales_;
  Floats bias_;
  ResultBound bound_;
};

}  // namespace

KernelPtr lower_byte_depthwise(const Node& node, const Lowering& lowering) {
  // The scratch memory has every column under a tile, so windows that skip many are left out.
  constexpr int64_t kLongestStep = 64;
  const auto* op = node.as<ops::QuantizedProduct>();
  if (op == nullptr || !op->conv || node.outputs[0]->type == DataType::Int32) return nullptr;
  const Value& weights = *node.inputs[ops::QuantizedProduct::kWeights];
  const Shape& shape = weights.data.shape();
  if (!is_picture(weights) || shape[1] != 1 || shape[0] != op->conv->groups) return nullptr;
  const ops::Window& window = op->conv->window;
  const std::size_t last = shape.size() - 3;
  if (std::max(window.stride(last), window.dilation(last)) > kLongestStep) return nullptr;
  return std::make_unique<ByteDepthwiseKernel>(node, *op->conv, lowering);
}

}  // namespace ferrule::cpu
