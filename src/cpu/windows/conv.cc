// Picks the way to compute a convolution.
#include "cpu/windows/conv.h"

#include <algorithm>
#include <cmath>

#include "cpu/products/product.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The sizes of a convolution that is 3×3 in each slice, for the cost model.
struct Layer {
  double inputs;
  double outputs;
  double height;
  double width;
  double slices = 1;
  double slice_taps = 1;
  double transforms = 1;  ///< Of the input's slices, for each of the output's.
};

/// The model counts in multiplications of floats. These many take as long as one value takes
/// through a transform, and on its way to a short.
constexpr double kCostPerTransformed = 12;
constexpr double kCostPerShort = 4;

/// Weights are fetched during the arithmetic, though not quite for free. The widest vectors do
/// twice as many multiplications while one word comes from memory.
double overlapped(double arithmetic, double words, int64_t lanes) {
  const double fetching = words * (lanes > 8 ? 24 : 12);
  return std::max(arithmetic, fetching) + (std::min(arithmetic, fetching) / 4);
}

double encoding_cost(const Layer& layer, Format format) {
  return format == Format::Shorts ? layer.inputs * kCostPerShort : 0;
}

double words_per_tap(const Layer& layer, Format format) {
  return layer.inputs * layer.outputs / static_cast<double>(values_per_word(format));
}

double direct_cost(const Layer& layer, Format format, int64_t lanes) {
  const double taps = 9 * layer.slice_taps;
  const double words = taps * words_per_tap(layer, format);
  const double gathered =
      taps * ((layer.inputs * kCostPerTransformed / 2) + encoding_cost(layer, format));
  return overlapped(layer.slices * layer.height * layer.width * (words + gathered), words, lanes);
}

double winograd_cost(const Layer& layer, Format format, const simd::Winograd& winograd,
                     int64_t lanes) {
  const double tiles = layer.slices * std::ceil(layer.height / winograd.outputs) *
                       std::ceil(layer.width / winograd.outputs);
  const double products = layer.slice_taps * words_per_tap(layer, format);
  const double transformed =
      (layer.transforms * std::max(layer.inputs, static_cast<double>(lanes))) + layer.outputs;
  const double per_plane = products + (transformed * kCostPerTransformed) +
                           (layer.transforms * encoding_cost(layer, format));
  const double planes = winograd.inputs * winograd.inputs;
  const double crowding = planes > 36 ? 1.2 : 1;  // So many planes overflow the cache.
  return crowding * overlapped(tiles * planes * per_plane,
                               winograd.weights * winograd.weights * products, lanes);
}

bool is_dilated(const ConvWeights& weights) {
  const auto [z, y, x] = weights.slides();
  return y.dilation > 1 || x.dilation > 1;
}

/// The size of an output's axis. Where it is open, a network's maps are taken to halve as its
/// channels double, until its windows dilate instead.
double likely_size(const Value& output, std::size_t axis, const ConvWeights& weights) {
  const int64_t guess = is_dilated(weights) ? 64 : std::max<int64_t>(4096 / weights.shape[0], 8);
  const bool is_known = output.shape && output.dims()[axis].is_constant();
  return static_cast<double>(is_known ? output.dims()[axis].value() : guess);
}

/// Whether so many of the taps read padding that skipping those beats the other ways.
bool reads_mostly_padding(const Node& node, const ConvWeights& weights) {
  const auto [z, y, x] = weights.slides();
  if (weights.shape.size() != 4 || weights.op.conv.groups > 1 || y.stride > 1 || x.stride > 1 ||
      weights.shape[1] < 32 || !is_dilated(weights)) {
    return false;
  }
  // For a window that is padded to keep the size.
  const auto share_inside = [&](const simd::Slide& slide, std::size_t axis) {
    const double size = std::max(likely_size(*node.outputs[0], axis, weights), 1.0);
    const double centre = static_cast<double>(slide.kernel - 1) / 2;
    double inside = 0;
    for (int64_t k = 0; k < slide.kernel; ++k) {
      const double distance = std::abs(static_cast<double>(k) - centre);
      inside += std::max(1 - (distance * static_cast<double>(slide.dilation) / size), 0.0);
    }
    return inside / static_cast<double>(slide.kernel);
  };
  return share_inside(y, 2) * share_inside(x, 3) < (weights.allows_shorts ? 0.35 : 0.6);
}

/// The form of Winograd's algorithm that is faster than the direct way, if there is one.
const simd::Winograd* best_winograd(const Node& node, const ConvWeights& weights, Format format,
                                    const simd::Routines& simd) {
  const Shape& shape = weights.shape;
  const auto [z, y, x] = weights.slides();
  if (y.kernel != 3 || x.kernel != 3 || y.stride != x.stride ||
      (is_dilated(weights) && (x.stride > 1 || shape.size() > 4))) {
    return nullptr;
  }
  Layer layer{static_cast<double>(shape[1]),
              static_cast<double>(round_up(weights.outputs(), simd.lanes)),
              likely_size(*node.outputs[0], shape.size() - 2, weights),
              likely_size(*node.outputs[0], shape.size() - 1, weights)};
  if (shape.size() == 5) {
    layer.slices = std::max(likely_size(*node.outputs[0], 2, weights), 1.0);
    layer.slice_taps = static_cast<double>(z.kernel);
    const double sharing = shares_slices(z) ? std::min<double>(layer.slices, kWinogradSlices) : 1;
    layer.transforms = 1 + ((layer.slice_taps - 1) / sharing);
  }
  const simd::Winograd* best = nullptr;
  double least = direct_cost(layer, weights.format(), simd.lanes);
  if (is_dilated(weights)) {  // Then it works on a mosaic, which has gaps and is copied.
    layer.height += std::min(static_cast<double>(y.dilation), layer.height) - 1;
    layer.width += std::min(static_cast<double>(x.dilation), layer.width) - 1;
    least -= layer.height * layer.width * (layer.inputs + layer.outputs) * kCostPerTransformed;
  }
  for (const simd::Winograd& winograd : simd.winograd.forms) {
    const double cost = winograd_cost(layer, format, winograd, simd.lanes);
    if (winograd.stride == x.stride && cost < least) {
      best = &winograd;
      least = cost;
    }
  }
  return best;
}

/// Whether each group keeps to its own lanes of a vector, as `simd::Depthwise` needs.
bool works_in_lanes(const ConvWeights& weights, int64_t lanes) {
  const Shape& shape = weights.shape;
  const ops::Conv& conv = weights.op.conv;
  if (shape[0] != conv.groups * shape[1]) return false;
  const std::size_t across = shape.size() - 3;
  return shape[1] == 1 || (lanes % (2 * shape[1]) == 0 && shape[0] >= lanes && shape.back() == 3 &&
                           conv.window.stride(across) <= 2 && conv.window.dilation(across) == 1);
}

bool is_narrow(const ConvWeights& weights, int64_t lanes) {
  constexpr int64_t kLeastInputs = 8;
  const int64_t taps = element_count(std::span(weights.shape).subspan(2));
  return weights.shape[0] / weights.op.conv.groups <= 2 * lanes &&
         weights.shape[1] >= kLeastInputs && taps <= simd::NarrowConv::kMaxTaps &&
         (taps > 1 || weights.op.conv.groups > 1);
}

/// The shape rule has not seen to that yet if the input's rank is open.
bool has_steps_for(const ops::Window& window, std::size_t axes) {
  const auto fits = [&](const Shape& list) { return list.empty() || list.size() == axes; };
  return fits(window.strides) && fits(window.dilations);
}

/// A Conv whose weights or bias are computed, and so are packed in each run.
class ComputedConv final : public PictureKernel {
 public:
  explicit ComputedConv(const ops::Conv& conv) : op_(conv, {}) {}

  std::string_view name() const override { return "conv, packed in the run"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& weights = call.inputs[1];
    const Operand& bias = call.inputs[2];
    if (element_count(weights.shape) == 0) {
      runtime::run_plain(op_.conv, call, stream);
      return;
    }
    runtime::PackedWeights packed;
    make_exact_conv({op_, weights.shape, weights.first<float>(),
                     bias ? bias.first<float>() : nullptr, nullptr, packed},
                    stream)
        ->run({{call.inputs[0], {}, {}}, call.outputs}, stream);
  }

  ops::FusedConv op_;
};

}  // namespace

std::array<simd::Slide, 3> ConvWeights::slides() const {
  std::array<simd::Slide, 3> all;
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    all[axis + 5 - shape.size()] = {shape[axis + 2], op.conv.window.stride(axis),
                                    op.conv.window.dilation(axis)};
  }
  return all;
}

ConvWeights conv_weights(const Node& node, const ops::FusedConv& op, std::size_t input,
                         const Lowering& lowering) {
  const Value* const source = node.inputs[input];
  ConvWeights weights{op,
                      source->data.shape(),
                      constant_floats(source),
                      constant_floats(node.inputs[input + 1]),
                      source,
                      lowering.packed};
  const int64_t depth = weights.depth();
  weights.allows_shorts =
      format_for(lowering.allows_shorts, depth, weights.outputs()) == Format::Shorts &&
      suit_shorts(lowering, source, {weights.values, 1, depth}, depth, weights.shape[0]);
  return weights;
}

KernelPtr make_exact_conv(const ConvWeights& weights, Stream& stream) {
  if (works_in_lanes(weights, stream.simd.lanes)) return make_depthwise_conv(weights, stream);
  return !weights.allows_shorts && is_narrow(weights, stream.simd.lanes)
             ? make_narrow_conv(weights, stream)
             : make_direct_conv(weights, stream);
}

ConvKernel::ConvKernel(const ConvWeights& weights)
    : conv_(weights.op.conv),
      epilogue_(weights.op.epilogue),
      weight_shape_(weights.shape),
      outputs_(weights.shape[0] / conv_.groups),
      inputs_(weights.shape[1]),
      taps_(element_count(std::span(weights.shape).subspan(2))) {}

std::optional<AxisOrder> ConvKernel::needs_copy(std::size_t input, const Strided& view) const {
  if (input == 0) return PictureKernel::needs_copy(input, view);
  return has_pixel_rows(view) ? std::nullopt : std::optional(channels_last(view.rank()));
}

double ConvKernel::flop(const Call& call) const {
  return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
         static_cast<double>(inputs_ * taps_);
}

simd::Windows ConvKernel::windows(const Call& call) const {
  return windows_of(call.inputs[0], conv_.axes(call.inputs[0].shape, weight_shape_));
}

simd::Windows windows_of(const Operand& input, const std::vector<ops::WindowAxis>& axes) {
  const auto [z, y, x] = three_axes(axes);
  return {picture<const float>(input, 0),
          {y.kernel, y.stride, y.dilation, y.pad_begin},
          {x.kernel, x.stride, x.dilation, x.pad_begin},
          x.output,
          0,
          {{z.kernel, z.stride, z.dilation, z.pad_begin}, z.input, slice_stride(input), y.output}};
}

KernelPtr lower_conv(const Node& node, const Lowering& lowering) {
  const auto* plain = node.as<ops::Conv>();
  const auto* fused = node.as<ops::FusedConv>();
  if ((plain == nullptr && fused == nullptr) || !is_picture_or_volume(*node.inputs[1]))
    return nullptr;
  if (!has_constant_weights(node)) {
    return plain != nullptr ? std::make_unique<ComputedConv>(*plain) : nullptr;
  }
  const ops::FusedConv op = fused != nullptr ? *fused : ops::FusedConv(*plain, {});
  if (!has_steps_for(op.conv.window, node.inputs[1]->rank() - 2)) return nullptr;
  const ConvWeights weights = conv_weights(node, op, 1, lowering);
  Stream& stream = lowering.stream;
  const int64_t lanes = stream.simd.lanes;
  if (weights.shape[0] < lanes) {
    if (KernelPtr planar = make_planar_conv(node, weights, stream)) return planar;
  }
  if (works_in_lanes(weights, lanes)) return make_depthwise_conv(weights, stream);
  const int64_t bundle = groups_per_vector(op.conv.groups, weights.outputs(), lanes);
  if (bundle > 1) return make_bundled_conv(weights, bundle, stream);
  if (reads_mostly_padding(node, weights)) return make_conv_by_taps(weights, stream);
  const int64_t inputs = weights.shape[1];
  const Format format =
      format_for(weights.allows_shorts && inputs >= 32 && inputs <= simd::kMostShorts, inputs,
                 weights.outputs());
  const simd::Winograd* winograd =
      lowering.winograd ? best_winograd(node, weights, format, stream.simd) : nullptr;
  if (winograd != nullptr) {
    const auto make = is_dilated(weights) ? make_dilated_conv : make_winograd_conv;
    return make(weights, *winograd, format, stream);
  }
  if (is_final(*node.outputs[0]) && !weights.allows_shorts) {
    if (KernelPtr planar = make_planar_conv(node, weights, stream)) return planar;
  }
  return make_exact_conv(weights, stream);
}

}  // namespace ferrule::cpu
