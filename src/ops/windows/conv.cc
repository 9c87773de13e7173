#include "ops/windows/conv.h"

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

template <class T>
std::span<const T> spatial(const std::vector<T>& shape) {
  return std::span(shape).subspan(2);
}

/// The ranks of x and the weights, and that the weights' first axis divides into groups.
void check_operands(InputFacts inputs, int64_t groups) {
  expect_min_rank(inputs[0], 3, "input");
  expect_rank(inputs[1], inputs[0]->rank(), "weights");
  const Dims& weights = inputs[1]->dims();
  if (weights[0].is_constant() && weights[0].value() % groups != 0) {
    invalid("the weights {} do not divide into {} groups", to_string(weights), groups);
  }
}

void check_channels(InputFacts inputs, const Dim& expected) {
  if (differs(inputs[0]->dims()[1], expected)) {
    invalid("input: expected {} channels for the weights {}, got {}", expected.value(),
            to_string(inputs[1]->dims()), to_string(inputs[0]->dims()));
  }
}

/// A tensor [N, C, ...] as its N * groups groups, each of `channels` planes of `size` elements.
struct Groups {
  Groups(const Shape& shape, int64_t groups)
      : count(shape[0] * groups),
        channels(shape[1] / groups),
        size(element_count(spatial(shape))) {}

  int64_t plane(int64_t group, int64_t channel) const {
    return ((group * channels) + channel) * size;
  }

  int64_t count;
  int64_t channels;
  int64_t size;
};

/// The elements of `y` [N, M, ...] before anything is added to them.
std::vector<double> spread_bias(const Tensor& bias, const Tensor& y) {
  std::vector<double> result(y.size());
  if (!bias) return result;
  const Lanes lanes(y.shape(), 1);
  for (int64_t plane = 0; plane < lanes.outer * lanes.length; ++plane) {
    load<double>(bias, std::span(result).subspan(plane * lanes.inner, lanes.inner),
                 plane % lanes.length, 0);
  }
  return result;
}

/// The size of a ConvTranspose's output before the pads are cut off.
Dim uncut_size(const ConvTranspose& op, std::size_t axis, const Dim& input, const Dim& kernel) {
  const int64_t extra = op.output_padding.empty() ? 0 : op.output_padding[axis];
  return ((input - 1) * op.window.stride(axis)) + ((kernel - 1) * op.window.dilation(axis)) +
         (extra + 1);
}

bool states_output_size(const ConvTranspose& op) {
  return !op.output_shape.empty() || op.window.auto_pad == Window::AutoPad::SameUpper ||
         op.window.auto_pad == Window::AutoPad::SameLower;
}

Dim output_size(const ConvTranspose& op, std::size_t axis, std::size_t rank, const Dim& input,
                const Dim& kernel) {
  if (!op.output_shape.empty()) return std::span(op.output_shape).last(rank)[axis];
  if (states_output_size(op)) {
    // Pads only cut, so windows that are narrower than their stride leave the output short.
    const Dim reach = uncut_size(op, axis, 1, kernel);
    if (!reach.is_constant()) return Dim::unknown();
    const int64_t stride = op.window.stride(axis);
    return input == 0 ? 0 : (input * stride) - std::max<int64_t>(stride - reach.value(), 0);
  }
  return uncut_size(op, axis, input, kernel) -
         (op.window.pad_begin(axis) + op.window.pad_end(axis));
}

}  // namespace

DataType Conv::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void Conv::infer(InputFacts inputs, OutputFacts outputs) const {
  check_operands(inputs, groups);
  const Dims& x = inputs[0]->dims();
  const Dims& weights = inputs[1]->dims();
  check_channels(inputs, weights[1] * groups);
  expect_shape(inputs[2], {weights[0]}, "bias");
  Dims& shape = outputs[0].shape.emplace(window.output_dims(spatial(x), spatial(weights)));
  shape.insert(shape.begin(), {x[0], weights[0]});
}

std::vector<WindowAxis> Conv::axes(const Shape& input, const Shape& weights) const {
  return window.resolve(spatial(input), spatial(weights));
}

void Conv::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> weights = widen<double>(inputs[1]);
  std::vector<double> y = spread_bias(inputs[2], outputs[0]);
  const Groups from(inputs[0].shape(), groups);
  const Groups to(outputs[0].shape(), groups);
  const int64_t taps = element_count(spatial(inputs[1].shape()));
  std::vector<double> patch(from.channels * taps);
  const auto convolve = [&](const Footprint& at) {
    std::ranges::fill(patch, 0);
    for (int64_t group = 0; group < from.count; ++group) {
      for (int64_t c = 0; c < from.channels; ++c) {
        for (const Footprint::Tap& tap : at.taps)
          patch[(c * taps) + tap.kernel] = x[from.plane(group, c) + tap.input];
      }
      const double* filter = weights.data() + (group % groups * to.channels * std::ssize(patch));
      for (int64_t m = 0; m < to.channels; ++m, filter += patch.size())
        y[to.plane(group, m) + at.output] += dot(filter, patch);
    }
  };
  if (!x.empty()) for_each_footprint(axes(inputs[0].shape(), inputs[1].shape()), convolve);
  store<double>(y, outputs[0]);
}

DataType ConvTranspose::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void ConvTranspose::infer(InputFacts inputs, OutputFacts outputs) const {
  check_operands(inputs, groups);
  const Dims& x = inputs[0]->dims();
  const Dims& weights = inputs[1]->dims();
  check_channels(inputs, weights[0]);
  window.check(spatial(weights));
  const std::size_t rank = spatial(x).size();
  for (const Shape* list : {&output_padding, &output_shape}) {
    // Some exporters begin output_shape with the batch and the channels.
    const bool is_whole = list == &output_shape && list->size() == rank + 2;
    if (!list->empty() && list->size() != rank && !is_whole) {
      invalid("output_padding and output_shape: expected {} elements, got {}", rank,
              to_string(*list));
    }
  }
  Dims& shape = outputs[0].shape.emplace(Dims{x[0], weights[1] * groups});
  expect_shape(inputs[2], {shape[1]}, "bias");
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Dim size = output_size(*this, axis, rank, x[2 + axis], weights[2 + axis]);
    if (size.is_constant() && size.value() < 0)
      invalid("the pads {} are larger than the output", to_string(window.pads));
    shape.push_back(size);
  }
}

std::vector<WindowAxis> ConvTranspose::axes(const Shape& input, const Shape& weights) const {
  std::vector<WindowAxis> result;
  for (std::size_t axis = 0; axis < spatial(input).size(); ++axis) {
    const int64_t size = input[2 + axis];
    const int64_t kernel = weights[2 + axis];
    const int64_t output = output_size(*this, axis, spatial(input).size(), size, kernel).value();
    const int64_t total = uncut_size(*this, axis, size, kernel).value() - output;
    int64_t before = window.pad_begin(axis);
    if (states_output_size(*this)) {
      // An output that is larger than the windows reach grows at its end.
      const int64_t cut = std::max<int64_t>(total, 0);
      before = window.auto_pad == Window::AutoPad::SameUpper ? cut / 2 : cut - (cut / 2);
    }
    result.push_back(
        {output, size, kernel, window.stride(axis), window.dilation(axis), before, total - before});
  }
  return result;
}

void ConvTranspose::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> weights = widen<double>(inputs[1]);
  std::vector<double> y = spread_bias(inputs[2], outputs[0]);
  const Groups from(inputs[0].shape(), groups);
  const Groups to(outputs[0].shape(), groups);
  const int64_t taps = element_count(spatial(inputs[1].shape()));
  const auto spread = [&](const Footprint& at) {
    for (int64_t group = 0; group < from.count; ++group) {
      const double* filter = weights.data() + (group % groups * from.channels * to.channels * taps);
      for (int64_t c = 0; c < from.channels; ++c) {
        const double value = x[from.plane(group, c) + at.output];
        for (int64_t m = 0; m < to.channels; ++m, filter += taps) {
          for (const Footprint::Tap& tap : at.taps)
            y[to.plane(group, m) + tap.input] += value * filter[tap.kernel];
        }
      }
    }
  };
  if (!x.empty()) for_each_footprint(axes(inputs[0].shape(), inputs[1].shape()), spread);
  store<double>(y, outputs[0]);
}

OpPtr make_conv(const Attributes& attributes) {
  Window window = Window::from(attributes);
  window.ceil_mode = false;
  return std::make_shared<Conv>(std::move(window), bounded(attributes, "group", 1, 1));
}

OpPtr make_conv_transpose(const Attributes& attributes) {
  return std::make_shared<ConvTranspose>(
      Window::from(attributes), bounded(attributes, "group", 1, 1),
      bounded_list(attributes, "output_padding", 0), bounded_list(attributes, "output_shape", 0));
}

}  // namespace ferrule::ops
