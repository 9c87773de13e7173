#include "ops/windows/window.h"

#include <algorithm>

#include "ops/rules.h"

namespace ferrule::ops {
namespace {

bool keeps_size(const Window& window) {
  return window.auto_pad == Window::AutoPad::SameUpper ||
         window.auto_pad == Window::AutoPad::SameLower;
}

Dim output_size(const Window& window, std::size_t axis, const Dim& input, const Dim& kernel) {
  const int64_t stride = window.stride(axis);
  const Dim extent = ((kernel - 1) * window.dilation(axis)) + 1;
  if (keeps_size(window)) return floor_divide(input + (stride - 1), stride);
  if (!extent.is_constant()) return Dim::unknown();
  // Where the last window may start, counted from the end of the input.
  int64_t last_start = window.pad_end(axis) - extent.value();
  if (window.ceil_mode) {
    last_start = std::min<int64_t>(last_start + stride - 1, -1);
  }
  return floor_divide(input + (window.pad_begin(axis) + last_start), stride) + 1;
}

/// How many taps of a window that begins at `start` lie before `position`.
int64_t taps_before(const WindowAxis& axis, int64_t start, int64_t position) {
  return std::clamp<int64_t>(ceil_divide(position - start, axis.dilation), 0, axis.kernel);
}

}  // namespace

Window Window::from(const Attributes& attributes) {
  Window window{
      .kernel_shape = bounded_list(attributes, "kernel_shape", 1),
      .strides = bounded_list(attributes, "strides", 1),
      .dilations = bounded_list(attributes, "dilations", 1),
      .pads = bounded_list(attributes, "pads", 0),
      .auto_pad = choice<AutoPad>(attributes, "auto_pad",
                                  {{"NOTSET", AutoPad::NotSet},
                                   {"VALID", AutoPad::Valid},
                                   {"SAME_UPPER", AutoPad::SameUpper},
                                   {"SAME_LOWER", AutoPad::SameLower}}),
      .ceil_mode = flag(attributes, "ceil_mode"),
  };
  if (window.auto_pad != AutoPad::NotSet) window.pads.clear();
  return window;
}

void Window::check(std::span<const Dim> kernel) const {
  const auto check_length = [](const Shape& list, std::size_t length, std::string_view name) {
    if (!list.empty() && list.size() != length) {
      invalid("attribute \"{}\": expected {} elements, got {}", name, length, to_string(list));
    }
  };
  check_length(kernel_shape, kernel.size(), "kernel_shape");
  check_length(strides, kernel.size(), "strides");
  check_length(dilations, kernel.size(), "dilations");
  check_length(pads, 2 * kernel.size(), "pads");
  element_count(kernel_shape);
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    if (kernel[axis] == 0) invalid("the kernel {} is empty", to_string(kernel));
    if (!kernel_shape.empty() && differs(kernel[axis], kernel_shape[axis])) {
      invalid("attribute \"kernel_shape\": expected {}, as the weights have, got {}",
              to_string(kernel), to_string(kernel_shape));
    }
  }
}

Dims Window::output_dims(std::span<const Dim> input, std::span<const Dim> kernel) const {
  if (input.size() != kernel.size()) {
    invalid("the kernel {} does not have the rank of the spatial sizes {}", to_string(kernel),
            to_string(input));
  }
  check(kernel);
  Dims output(input.size());
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const Dim& size = output[axis] = output_size(*this, axis, input[axis], kernel[axis]);
    if (size.is_constant() && size.value() < (input[axis] == 0 ? 0 : 1)) {
      invalid("the kernel {} does not fit in the spatial sizes {} and their padding",
              to_string(kernel), to_string(input));
    }
  }
  return output;
}

std::vector<WindowAxis> Window::resolve(std::span<const int64_t> input,
                                        std::span<const int64_t> kernel) const {
  std::vector<WindowAxis> axes(input.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t output = output_size(*this, i, input[i], kernel[i]).value();
    WindowAxis& axis =
        axes[i] = {input[i], output, kernel[i], stride(i), dilation(i), pad_begin(i), pad_end(i)};
    if (!keeps_size(*this)) continue;
    const int64_t last_tap =
        checked_add((output - 1) * axis.stride, (axis.kernel - 1) * axis.dilation);
    const int64_t total = std::max<int64_t>(last_tap + 1 - axis.input, 0);
    axis.pad_begin = auto_pad == AutoPad::SameUpper ? total / 2 : total - (total / 2);
    axis.pad_end = total - axis.pad_begin;
  }
  return axes;
}

void for_each_footprint(std::span<const WindowAxis> axes,
                        const std::function<void(const Footprint&)>& visit) {
  int64_t places = 1;
  for (const WindowAxis& axis : axes) places *= axis.output;
  const bool has_input = std::ranges::count(axes, 0, &WindowAxis::input) == 0;
  Shape position(axes.size());
  Footprint footprint;
  std::vector<Footprint::Tap> outer_taps;
  for (; footprint.output < places; ++footprint.output) {
    footprint.taps.assign(has_input ? 1 : 0, {0, 0});
    footprint.padded_taps = 1;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const WindowAxis& axis = axes[i];
      const int64_t start = (position[i] * axis.stride) - axis.pad_begin;
      const int64_t first = taps_before(axis, start, 0);
      const int64_t last = taps_before(axis, start, axis.input);
      footprint.padded_taps *= taps_before(axis, start, axis.input + axis.pad_end);
      outer_taps.swap(footprint.taps);
      footprint.taps.clear();
      for (const Footprint::Tap& outer : outer_taps) {
        for (int64_t k = first; k < last; ++k) {
          footprint.taps.push_back({(outer.input * axis.input) + (start + (k * axis.dilation)),
                                    (outer.kernel * axis.kernel) + k});
        }
      }
    }
    visit(footprint);
    for (std::size_t i = axes.size(); i-- > 0 && ++position[i] == axes[i].output;) position[i] = 0;
  }
}

}  // namespace ferrule::ops
