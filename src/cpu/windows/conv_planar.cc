// A convolution with vectors of pixels rather than of channels. That suits one whose outputs are
// too few to fill a vector, and a shallow one whose result must lie in planes anyway.
//
// A task copies a patch of the input into planes that hold their padding. With a stride along x,
// each row is dealt out into that many phases, so that the pixels which a tap reads are neighbours.
#include <algorithm>
#include <vector>

#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

int64_t reach_of(const simd::Slide& slide) { return (slide.kernel - 1) * slide.dilation; }
int64_t phases_of(const simd::Slide& x) { return std::min(x.stride, reach_of(x) + 1); }

/// Enough rows of output that few of the input's are copied twice.
int64_t patch_rows(const simd::Slide& y) {
  return std::max<int64_t>(4 * reach_of(y) / y.stride, 8);
}

bool is_pointwise(const ops::Conv& conv, int64_t taps) {
  return taps == 1 && std::ranges::all_of(conv.window.strides, [](int64_t x) { return x == 1; }) &&
         std::ranges::all_of(conv.window.pads, [](int64_t x) { return x == 0; });
}

/// The operands with the pixels of each plane as one row, if they all lie so.
std::optional<Call> as_one_row(Call call) {
  for (Operand* operand : {&call.inputs.front(), &call.inputs.back(), &call.outputs.front()}) {
    if (!*operand) continue;
    const Shape& shape = operand->shape;
    const std::optional<Strided> row =
        operand->reshaped({shape[0], shape[1], element_count(std::span(shape).subspan(2))});
    if (!row || (operand != &call.inputs.front() && needs_rows(*row))) return std::nullopt;
    static_cast<Strided&>(*operand) = *row;
  }
  return call;
}

/// The input of so many rows and columns of output, as [channel][tap along z][row][phase][pixel].
struct PlanarPatch {
  PlanarPatch(const simd::Windows& windows, int64_t rows, int64_t columns)
      : pixels(columns + (reach_of(windows.x) / windows.x.stride)),
        phase_stride(round_up(pixels, 16)),
        row_stride(phases_of(windows.x) * phase_stride),
        slice_stride((((rows - 1) * windows.y.stride) + reach_of(windows.y) + 1) * row_stride),
        channel_stride(skewed(windows.slices.z.kernel * slice_stride)) {}

  /// Where each step of a group's depth reads, from its pixel.
  std::vector<std::int32_t> offsets(const simd::Windows& windows, int64_t inputs) const {
    std::vector<std::int32_t> all;
    for (int64_t kx = 0; kx < windows.x.kernel; ++kx) {
      const int64_t x = kx * windows.x.dilation;
      all.push_back(static_cast<std::int32_t>((x % windows.x.stride * phase_stride) +
                                              (x / windows.x.stride)));
    }
    const auto repeat = [&](int64_t times, int64_t stride) {
      const std::size_t size = all.size();
      all.resize(size * times);
      for (std::size_t i = size; i < all.size(); ++i)
        all[i] = static_cast<std::int32_t>(all[i - size] + stride);
    };
    repeat(windows.y.kernel, windows.y.dilation * row_stride);
    repeat(windows.slices.z.kernel, slice_stride);
    repeat(inputs, channel_stride);
    return all;
  }

  /// Copies what lies inside the input, for some rows of an output slice, from a column on.
  void fill(const simd::Routines& simd, const simd::Windows& windows, int64_t z, Stretch rows,
            int64_t column, float* patch) const {
    const simd::Slide& x = windows.x;
    const int64_t top = (rows.begin * windows.y.stride) - windows.y.pad;
    const int64_t bottom = top + ((rows.size - 1) * windows.y.stride) + reach_of(windows.y) + 1;
    for (int64_t kz = 0; kz < windows.slices.z.kernel; ++kz) {
      const simd::Picture<const float> in = windows.slice(z, kz);
      for (int64_t phase = 0; phase < phases_of(x); ++phase) {
        const int64_t left = (column * x.stride) - x.pad + phase;
        const int64_t begin = std::max<int64_t>(ceil_divide(-left, x.stride), 0);
        const int64_t end = std::min(ceil_divide(in.width - left, x.stride), pixels);
        for (int64_t y = std::max<int64_t>(top, 0); y < std::min(bottom, in.height) && begin < end;
             ++y) {
          const float* const from = in.at(y, left + (begin * x.stride));
          float* const to = patch + (kz * slice_stride) + ((y - top) * row_stride) +
                            (phase * phase_stride) + begin;
          simd.moves.copy(sizeof(float), in.channels, end - begin,
                          {reinterpret_cast<const std::byte*>(from), in.channel_stride,
                           end - begin > 1 ? x.stride * in.pixel_stride : 1},
                          {reinterpret_cast<std::byte*>(to), channel_stride, 1});
        }
      }
    }
  }

  int64_t pixels;
  int64_t phase_stride;
  int64_t row_stride;
  int64_t slice_stride;
  int64_t channel_stride;
};

class PlanarConvKernel final : public ConvKernel {
 public:
  explicit PlanarConvKernel(const ConvWeights& weights)
      : ConvKernel(weights),
        weights_(Floats::shared(
            weights.packed, weights.source, "as it is", element_count(weights.shape),
            [&](float* out) { std::copy_n(weights.values, element_count(weights.shape), out); })),
        bias_(Floats::padded(weights.bias, weights.shape[0], weights.shape[0])) {}

  std::string_view name() const override { return "conv planar"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? std::nullopt : needs_rows(view);
  }
  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return row_major(output.size());
  }
  bool can_write(const Strided& view) const override { return !needs_rows(view); }

 private:
  /// The rows of one channel of one slice. Null if the operand is omitted.
  template <class T>
  static simd::Rows<T> plane(const Operand& operand, int64_t item, int64_t channel, int64_t z) {
    if (!operand) return {};
    const simd::Picture<T> all = picture<T>(operand, item, z);
    return {all.data + (channel * all.channel_stride), all.row_stride};
  }

  void compute(const Call& call, Stream& stream) const override {
    const std::vector<ops::WindowAxis> axes = conv_.axes(call.inputs[0].shape, weight_shape_);
    const std::optional<Call> line = is_pointwise(conv_, taps_) ? as_one_row(call) : std::nullopt;
    if (!line) return convolve_patches(call, axes, stream);
    const int64_t pixels = line->outputs[0].shape[2];
    convolve_patches(*line, {{pixels, pixels, 1, 1, 1, 0, 0}}, stream);
  }

  void convolve_patches(const Call& call, const std::vector<ops::WindowAxis>& axes,
                        Stream& stream) const {
    constexpr int64_t kPatchFloats = 64'000;
    constexpr int64_t kMostVectors = 48;
    const DenormalsFlushed flushed;
    const Operand& out = call.outputs[0];
    const bool has_epilogue = epilogue_.before != Activation{} || epilogue_.after != Activation{} ||
                              epilogue_.program || residual(call);
    const simd::Windows all = windows_of(call.inputs[0], axes);
    const bool is_padded = std::ranges::any_of(
        axes, [](const ops::WindowAxis& axis) { return axis.pad_begin + axis.pad_end > 0; });
    const int64_t lanes = stream.simd.lanes;
    const int64_t height = all.slices.output_height;
    const int64_t vectors = ceil_divide(all.output_width, lanes);

    const int64_t bands = ceil_divide(height, patch_rows(all.y));
    const int64_t most_rows = ceil_divide(height, bands);
    const PlanarPatch thin(all, most_rows, lanes);
    const int64_t lines = all.input.channels * (thin.channel_stride / thin.phase_stride);
    const int64_t parts =
        ceil_divide(vectors, std::clamp<int64_t>(kPatchFloats / lines / lanes, 2, kMostVectors));
    const int64_t most_columns = ceil_divide(vectors, parts) * lanes;
    const PlanarPatch patch(all, most_rows, most_columns);
    const int64_t patch_floats = all.input.channels * patch.channel_stride;
    const std::vector<std::int32_t> offsets = patch.offsets(all, inputs_);
    const int64_t chunks = ceil_divide(outputs_, simd::PlanarConv::kMaxOutputs);

    const auto run_task = [&](int64_t index, float* scratch) {
      const int64_t item = index / parts / bands / slice_count(out);
      const int64_t z = index / parts / bands % slice_count(out);
      const Stretch rows(height, bands, index / parts % bands);
      const Stretch part(vectors, parts, index % parts);
      const int64_t column = part.begin * lanes;
      if (is_padded) std::fill_n(scratch, patch_floats, 0.0F);
      patch.fill(stream.simd, in_picture(all, call, item), z, rows, column, scratch);
      const int64_t columns = std::min(part.size * lanes, all.output_width - column);
      for (int64_t chunk = 0; chunk < conv_.groups * chunks; ++chunk) {
        const int64_t group = chunk / chunks;
        const Stretch outputs(outputs_, chunks, chunk % chunks);
        const int64_t first = (group * outputs_) + outputs.begin;
        const simd::Sink sums = plane<float>(out, item, first, z).from(rows.begin, column);
        stream.simd.windows.planar_conv(
            {outputs.size,
             rows.size,
             columns,
             {scratch + (group * inputs_ * patch.channel_stride), all.y.stride * patch.row_stride},
             offsets,
             weights_.data() + (first * std::ssize(offsets)),
             bias_.data() + first,
             sums,
             out.strides[1]});
        for (int64_t m = 0; m < outputs.size && has_epilogue; ++m) {
          const simd::Source added = plane<const float>(residual(call), item, first + m, z);
          const simd::Sink to = sums.from(0, m * out.strides[1]);
          stream.simd.elementwise.apply_epilogue(
              rows.size, columns, {to.data, to.stride},
              with_residual(epilogue_, added.from(rows.begin, column)), to);
        }
      }
    };
    stream.for_each(out.shape[0] * slice_count(out) * bands * parts, patch_floats, run_task);
  }

  Floats weights_;
  Floats bias_;
};

double as_real(int64_t number) { return static_cast<double>(number); }

/// Whether the narrowest patch is of a size that a cache holds.
bool has_small_patches(const ConvWeights& weights) {
  const auto [z, y, x] = weights.slides();
  constexpr double kMostFloats = 500'000;
  if (reach_of(y) > INT32_MAX) return false;
  const double rows = weights.shape.size() > 3
                          ? as_real(patch_rows(y)) * as_real(y.stride) + as_real(reach_of(y))
                          : 1;
  return as_real(weights.op.conv.groups * weights.shape[1] * z.kernel) * rows *
             as_real(phases_of(x)) * as_real((reach_of(x) / x.stride) + 32) <=
         kMostFloats;
}

/// The costs are those of one output pixel, in multiplications of vectors.
bool is_planar_faster(const Node& node, const ConvWeights& weights, int64_t lanes) {
  constexpr double kCostPerMoved = 0.6;
  constexpr double kSlowerThanTiles = 1.1;
  const auto [z, y, x] = weights.slides();
  const Value& output = *node.outputs[0];
  const int64_t groups = weights.op.conv.groups;
  const int64_t channels = groups * weights.shape[1];
  const int64_t outputs = weights.shape[0];

  Dim width = Dim::unknown();
  if (output.shape) {
    const bool is_one_row = is_pointwise(weights.op.conv, z.kernel * y.kernel * x.kernel);
    width = is_one_row ? product(std::span(output.dims()).subspan(2)) : output.dims().back();
  }
  const double vectors = width.is_constant() && width != 0
                             ? as_real(ceil_divide(width.value(), lanes)) / as_real(width.value())
                             : 1 / as_real(lanes);
  // A lone output waits for its unaligned loads.
  const double products =
      as_real(groups * std::max<int64_t>(weights.outputs(), 2) * weights.depth());
  double planar =
      (products * vectors * kSlowerThanTiles) +
      (as_real(channels * z.kernel) * as_real(y.stride) * as_real(phases_of(x)) * kCostPerMoved);
  double other = as_real(ceil_divide(outputs, lanes) * weights.depth());

  // A model's inputs and outputs lie in planes, and most other values with their channels last.
  if (channels <= kFewChannels) {
    // To gather the windows. The frames of a sound are gathered in vectors.
    const bool has_frames = channels == 1 && x.stride > 2 && x.kernel >= lanes && x.dilation == 1;
    other += as_real(weights.depth()) * kCostPerMoved / as_real(has_frames ? lanes : 1);
  } else if (node.inputs[0]->producer == nullptr) {
    other += as_real(channels) * kCostPerMoved;
  }
  if (outputs > 1) (is_final(output) ? other : planar) += as_real(outputs) * kCostPerMoved;
  return planar < other;
}

}  // namespace

KernelPtr make_planar_conv(const Node& node, const ConvWeights& weights, Stream& stream) {
  const bool suits =
      has_small_patches(weights) && is_planar_faster(node, weights, stream.simd.lanes);
  return suits ? std::make_unique<PlanarConvKernel>(weights) : nullptr;
}

}  // namespace ferrule::cpu
