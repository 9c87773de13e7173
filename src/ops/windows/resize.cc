#include "ops/windows/resize.h"

#include <numeric>

#include "base/limits.h"
#include "graph/evaluate.h"
#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"
#include "ops/windows/filters.h"

namespace ferrule::ops {
namespace {

using Options = Resize::Options;

/// A scale is a float, so 0.7 is a little less than seven tenths. Rounding what it yields to a
/// float restores the whole numbers and the ties that it was meant to give.
double to_float_precision(double value) {
  return std::abs(value) < 0x1p22 ? static_cast<float>(value) : value;
}

/// What happens to one axis.
struct Stretch {
  Dim input;
  Dim output;

  /// The scale is their quotient. Dividing last keeps a tie exact.
  double numerator = 1;
  double denominator = 1;
  bool scale_is_given = false;

  double roi_start = 0;
  double roi_end = 1;
};

const Fact* unless_empty(const Fact* fact) {
  return fact != nullptr && product(fact->dims()) == 0 ? nullptr : fact;
}

int64_t to_size(double size) {
  if (size > kMaxElements)
    invalid("a size of {} is past the limit of {} elements", size, kMaxElements);
  return static_cast<int64_t>(size);
}

void apply_scale(double scale, Stretch& axis) {
  if (!std::isfinite(scale) || scale <= 0)
    invalid("scales: expected a positive number, got {}", scale);
  axis.numerator = scale;
  axis.scale_is_given = true;
  if (axis.input.is_constant()) {
    axis.output = to_size(to_float_precision(static_cast<double>(axis.input.value()) * scale));
  } else if (scale == 1) {
    axis.output = axis.input;
  }
}

void apply_sizes(Resize::AspectRatio policy, const Dims& sizes, std::span<Stretch* const> axes) {
  const Stretch* ruling = nullptr;
  bool known = true;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& axis = *axes[i];
    if (policy == Resize::AspectRatio::Stretch) axis.output = sizes[i];
    known = known && axis.input.is_constant() && sizes[i].is_constant();
    if (axis.input == 0 && differs(sizes[i], 0))
      invalid("an empty axis cannot be resized to {}", sizes[i].value());
    if (!known || axis.input == 0) continue;
    axis.numerator = static_cast<double>(sizes[i].value());
    axis.denominator = static_cast<double>(axis.input.value());
    const bool is_smaller = ruling != nullptr && axis.numerator * ruling->denominator <
                                                     ruling->numerator * axis.denominator;
    if (ruling == nullptr || is_smaller == (policy == Resize::AspectRatio::NotLarger))
      ruling = &axis;
  }
  if (policy == Resize::AspectRatio::Stretch || !known) return;
  const Stretch scale = ruling != nullptr ? *ruling : Stretch{};
  for (Stretch* axis : axes) {
    axis->numerator = scale.numerator;
    axis->denominator = scale.denominator;
    axis->output = to_size(
        (static_cast<double>(axis->input.value()) * scale.numerator / scale.denominator) + 0.5);
  }
}

std::vector<Stretch> stretches(const Options& options, InputFacts inputs) {
  std::vector<Stretch> result;
  for (const Dim& size : inputs[0]->dims()) result.push_back({size, size});
  std::vector<Stretch*> axes;
  for (const std::size_t axis : options.axes.empty() ? row_major(result.size())
                                                     : resolve_axes(options.axes, result.size())) {
    axes.push_back(&result[axis]);
    result[axis].output = Dim::unknown();
  }

  const Fact* scales = unless_empty(inputs[2]);
  const Fact* sizes = unless_empty(inputs[3]);
  if (scales != nullptr && sizes != nullptr &&
      !(to_shape(scales->dims()) && to_shape(sizes->dims())))
    return result;
  if ((scales == nullptr) == (sizes == nullptr)) invalid("expected either scales or sizes");
  expect_shape(scales, {std::ssize(axes)}, "scales");
  expect_shape(sizes, {std::ssize(axes)}, "sizes");
  if (sizes != nullptr) {
    apply_sizes(options.aspect_ratio,
                listed_shape(*sizes, "sizes").value_or(unknown_dims(axes.size())), axes);
  } else {
    const std::vector<double> values = widen<double>(scales->data);
    for (std::size_t i = 0; i < values.size(); ++i) apply_scale(values[i], *axes[i]);
  }

  const Fact* roi = unless_empty(inputs[1]);
  if (options.coordinates != Resize::Coordinates::TfCropAndResize || roi == nullptr) return result;
  expect_shape(roi, {2 * std::ssize(axes)}, "roi");
  const std::vector<double> bounds = widen<double>(roi->data);
  for (std::size_t i = 0; i < bounds.size() / 2; ++i) {
    axes[i]->roi_start = bounds[i];
    axes[i]->roi_end = bounds[axes.size() + i];
  }
  return result;
}

/// Where output position `x` lies in the input.
double source_position(const Options& options, const Stretch& axis, double x) {
  const auto input = static_cast<double>(axis.input.value());
  const auto output = static_cast<double>(axis.output.value());
  const auto unscaled = [&](double position) {
    const double result = position * axis.denominator / axis.numerator;
    return axis.scale_is_given && options.mode == Resize::Mode::Nearest ? to_float_precision(result)
                                                                        : result;
  };
  switch (options.coordinates) {
    using enum Resize::Coordinates;
    case HalfPixel:
      return unscaled(x + 0.5) - 0.5;
    case HalfPixelSymmetric:
      return ((input - 1) / 2) + unscaled(x - ((output - 1) / 2));
    case PytorchHalfPixel:
      return output > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case AlignCorners:
      return output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Asymmetric:
      return unscaled(x);
    case TfHalfPixelForNn:
      return unscaled(x + 0.5);
    case TfCropAndResize:
      break;
  }
  const double length = (axis.roi_end - axis.roi_start) * (input - 1);
  return (axis.roi_start * (input - 1)) + (output > 1 ? x * length / (output - 1) : length / 2);
}

double nearest(Resize::Rounding rounding, const Stretch& axis, double position) {
  switch (rounding) {
    case Resize::Rounding::RoundPreferFloor:
      return std::ceil(position - 0.5);
    case Resize::Rounding::RoundPreferCeil:
      return std::floor(position + 0.5);
    case Resize::Rounding::Floor:
      return std::floor(position);
    case Resize::Rounding::CeilToShrink:
      return axis.numerator < axis.denominator ? std::ceil(position) : std::floor(position);
    case Resize::Rounding::Ceil:
      break;
  }
  return std::ceil(position);
}

/// Appends the taps of one output. The filter is `1 / shrink` times as wide as usual.
void append_filter(const Options& options, double position, double shrink, int64_t size,
                   Taps& taps) {
  const int64_t first = static_cast<int64_t>(std::floor(position)) - (taps.width / 2) + 1;
  double sum = 0;
  for (int64_t index = first; index < first + taps.width; ++index) {
    const double distance = (static_cast<double>(index) - position) * shrink;
    const double weight = options.mode == Resize::Mode::Linear
                              ? linear_filter(distance)
                              : cubic_filter(distance, options.cubic_coefficient);
    const int64_t clamped = taps.indices.emplace_back(std::clamp<int64_t>(index, 0, size - 1));
    sum += taps.weights.emplace_back(options.exclude_outside && clamped != index ? 0 : weight);
  }
  if (sum == 0 || sum == 1) return;
  for (double& weight : std::span(taps.weights).last(taps.width)) weight /= sum;
}

Taps axis_taps(const Options& options, const Stretch& axis) {
  const int64_t size = axis.input.value();
  Taps taps;
  taps.is_identity = axis.input == axis.output && axis.numerator == axis.denominator &&
                     axis.roi_start == 0 && axis.roi_end == 1;
  if (taps.is_identity) {
    taps.indices.resize(size);
    std::iota(taps.indices.begin(), taps.indices.end(), 0);
    taps.weights.assign(size, 1);
    return taps;
  }
  const double shrink = options.antialias ? std::min(axis.numerator / axis.denominator, 1.0) : 1;
  if (options.mode != Resize::Mode::Nearest)
    taps.width = 2 * to_size(std::ceil((options.mode == Resize::Mode::Linear ? 1 : 2) / shrink));
  const int64_t outputs = axis.output.value();
  taps.indices.reserve(checked_multiply(outputs, taps.width));
  taps.weights.reserve(taps.indices.capacity());
  for (int64_t x = 0; x < outputs; ++x) {
    double position = source_position(options, axis, static_cast<double>(x));
    const bool inside = position >= 0 && position <= static_cast<double>(size - 1);
    if (options.coordinates == Resize::Coordinates::TfCropAndResize && !inside) {
      taps.outside.push_back(x);
      position = 0;
    }
    if (options.mode == Resize::Mode::Nearest) {
      taps.indices.push_back(std::clamp<int64_t>(
          static_cast<int64_t>(nearest(options.rounding, axis, position)), 0, size - 1));
      taps.weights.push_back(1);
    } else {
      append_filter(options, position, shrink, size, taps);
    }
  }
  return taps;
}

/// x, of any type, with one axis resampled, as float64.
Tensor interpolate(const Tensor& x, std::size_t axis, const Taps& taps, const Workers& workers) {
  const Lanes lanes(x.shape(), axis);
  Shape shape = x.shape();
  shape[axis] = std::ssize(taps.indices) / taps.width;
  Tensor y(DataType::Float64, shape);
  const int64_t work = 4 * (lanes.length + shape[axis]) * lanes.inner;
  workers.share(lanes.outer, work, [&](int64_t begin, int64_t end) {
    double* sums = y.data<double>().data() + (begin * shape[axis] * lanes.inner);
    std::vector<double> block(lanes.length * lanes.inner);
    for (int64_t o = begin; o < end; ++o) {
      load<double>(x, block, o * std::ssize(block));
      for (int64_t first = 0; first < std::ssize(taps.indices);
           first += taps.width, sums += lanes.inner) {
        for (int64_t tap = first; tap < first + taps.width; ++tap) {
          const double weight = taps.weights[tap];
          if (weight == 0) continue;
          const double* source = &block[taps.indices[tap] * lanes.inner];
          for (int64_t i = 0; i < lanes.inner; ++i) sums[i] += weight * source[i];
        }
      }
    }
  });
  return y;
}

void extrapolate(std::span<const Taps> axes, double value, Tensor& y) {
  Tensor element(y.type(), {});
  Tensor real = is_complex(y.type()) ? complex_parts(element) : element;
  if (y.type() != DataType::String) store<double>({&value, 1}, real);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    for (const int64_t position : axes[axis].outside) {
      const Strided slice = Strided::dense(y.shape()).sliced(axis, position, 1);
      copy_strided(element_size(y.type()), element.bytes().data(), Strided{}.broadcast(slice.shape),
                   y.bytes().data(), slice);
    }
  }
}

}  // namespace

DataType Resize::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[2], Types::Float, "scales");
  expect_type(inputs[3], Types::Index, "sizes");
  if (options.mode == Mode::Nearest || is_complex(inputs[0])) return inputs[0];
  return expect_type(inputs[0], Types::Number, "input");
}

void Resize::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims& shape = outputs[0].shape.emplace();
  for (const Stretch& axis : stretches(options, inputs)) shape.push_back(axis.output);
}

std::vector<Taps> Resize::taps(InputFacts inputs) const {
  const std::vector<Stretch> axes = stretches(options, inputs);
  // A scale that changes no size gives a copy, as in ONNX Runtime and PyTorch: with antialiasing
  // along its own axis, and otherwise only if no axis changes.
  const auto stays = [&](const Stretch& axis) {
    return axis.input == axis.output && options.coordinates != Coordinates::TfCropAndResize;
  };
  const bool may_copy = options.antialias || std::ranges::all_of(axes, stays);
  std::vector<Taps> result;
  for (const Stretch& axis : axes) {
    result.push_back(
        axis_taps(options, may_copy && stays(axis) ? Stretch{axis.input, axis.input} : axis));
  }
  return result;
}

void Resize::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const bool has_parts = is_complex(inputs[0].type());
  Tensor y = has_parts ? complex_parts(outputs[0]) : outputs[0];
  const std::vector<Taps> axes = taps(TensorFacts(inputs));
  Tensor result = has_parts ? complex_parts(inputs[0]) : inputs[0];
  // Axes shrink before any grows, so that nothing in between is larger than both x and y.
  for (const bool grows : {false, true}) {
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      if (axes[axis].is_identity || grows != (y.shape()[axis] > inputs[0].shape()[axis])) continue;
      result = options.mode == Mode::Nearest ? take(result, axis, axes[axis].indices)
                                             : interpolate(result, axis, axes[axis], workers);
    }
  }
  if (is_float(result.type()) && !is_float(y.type())) {
    map<double>(result, y, [](double value) { return std::rint(value); });
  } else {
    convert(result, y);
  }
  extrapolate(axes, options.extrapolation_value, outputs[0]);
}

OpPtr make_resize(const Attributes& attributes) {
  using enum Resize::Mode;
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  using AspectRatio = Resize::AspectRatio;
  return std::make_shared<Resize>(Options{
      .mode = choice<Resize::Mode>(attributes, "mode",
                                   {{"nearest", Nearest}, {"linear", Linear}, {"cubic", Cubic}}),
      .coordinates = choice<Resize::Coordinates>(attributes, "coordinate_transformation_mode",
                                                 {{"half_pixel", HalfPixel},
                                                  {"half_pixel_symmetric", HalfPixelSymmetric},
                                                  {"pytorch_half_pixel", PytorchHalfPixel},
                                                  {"align_corners", AlignCorners},
                                                  {"asymmetric", Asymmetric},
                                                  {"tf_half_pixel_for_nn", TfHalfPixelForNn},
                                                  {"tf_crop_and_resize", TfCropAndResize}}),
      .rounding = choice<Resize::Rounding>(attributes, "nearest_mode",
                                           {{"round_prefer_floor", RoundPreferFloor},
                                            {"round_prefer_ceil", RoundPreferCeil},
                                            {"floor", Floor},
                                            {"ceil", Ceil},
                                            {"", CeilToShrink}}),
      .aspect_ratio = choice<AspectRatio>(attributes, "keep_aspect_ratio_policy",
                                          {{"stretch", AspectRatio::Stretch},
                                           {"not_larger", AspectRatio::NotLarger},
                                           {"not_smaller", AspectRatio::NotSmaller}}),
      .antialias = flag(attributes, "antialias"),
      .exclude_outside = flag(attributes, "exclude_outside"),
      .cubic_coefficient = attributes.get("cubic_coeff_a", -0.75F),
      .extrapolation_value = attributes.get("extrapolation_value", 0.0F),
      .axes = attributes.get<Shape>("axes", {}),
  });
}

}  // namespace ferrule::ops
