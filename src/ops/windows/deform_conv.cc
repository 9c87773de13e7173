#include "ops/windows/deform_conv.h"

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// Writes the coordinates of the element at `offset` in a dense tensor of `shape`.
void find_position(int64_t offset, std::span<const int64_t> shape, std::span<int64_t> position) {
  for (std::size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    position[axis] = offset % shape[axis];
  }
}

struct Corner {
  int64_t offset;
  double weight;
};

/// The pixels around a point that lie on the picture, with their linear weights.
std::vector<Corner> corners_of(std::span<const double> point, std::span<const WindowAxis> axes) {
  std::vector<Corner> corners{{0, 1}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto side = static_cast<double>(axes[i].input);
    for (const Corner& outer : std::exchange(corners, {})) {
      for (const double at : {std::floor(point[i]), std::floor(point[i]) + 1}) {
        if (!(at >= 0 && at < side)) continue;
        corners.push_back({(outer.offset * axes[i].input) + static_cast<int64_t>(at),
                           outer.weight * (1 - std::abs(point[i] - at))});
      }
    }
  }
  return corners;
}

}  // namespace

DeformConv::DeformConv(const Attributes& attributes)
    : conv({bounded_list(attributes, "kernel_shape", 1), bounded_list(attributes, "strides", 1),
            bounded_list(attributes, "dilations", 1), bounded_list(attributes, "pads", 0)},
           bounded(attributes, "group", 1, 1)),
      offset_groups(bounded(attributes, "offset_group", 1, 1)) {}

DataType DeformConv::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void DeformConv::infer(InputFacts inputs, OutputFacts outputs) const {
  conv.infer(std::array{inputs[0], inputs[1], inputs[3]}, outputs);
  const Dim channels = inputs[0]->dims()[1];
  if (channels.is_constant() && channels.value() % offset_groups != 0) {
    invalid("input: {} channels do not divide into {} offset groups", channels.value(),
            offset_groups);
  }
  Dims shape = outputs[0].dims();
  shape[1] = product(std::span(inputs[1]->dims()).subspan(2)) * offset_groups;
  expect_shape(inputs[4], shape, "mask");
  shape[1] = shape[1] * (std::ssize(shape) - 2);
  expect_shape(inputs[2], shape, "offset");
}

void DeformConv::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Lanes from(inputs[0].shape(), 1);
  const Lanes to(outputs[0].shape(), 1);
  const std::vector<WindowAxis> axes = conv.axes(inputs[0].shape(), inputs[1].shape());
  const auto kernel = std::span(inputs[1].shape()).subspan(2);
  const int64_t taps = element_count(kernel);
  const int64_t per_group = from.length / offset_groups;
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> weights = widen<double>(inputs[1]);
  const int64_t depth = std::ssize(weights) / to.length;
  workers.share(
      to.outer * to.inner, std::ssize(weights) + (16 * from.length * taps),
      [&](int64_t begin, int64_t end) {
        Shape place(axes.size());
        Shape tap(axes.size());
        std::vector<double> point(axes.size());
        std::vector<double> patch(from.length * taps);
        std::vector<double> sums(to.length);
        for (int64_t at = begin; at < end; ++at) {
          const int64_t n = at / to.inner;
          const int64_t pixel = at % to.inner;
          find_position(pixel, std::span(outputs[0].shape()).subspan(2), place);
          for (int64_t k = 0; k < offset_groups * taps; ++k) {
            const int64_t plane = (n * offset_groups * taps) + k;
            double mask = 1;
            if (inputs[4]) load<double>(inputs[4], {&mask, 1}, (plane * to.inner) + pixel);
            load<double>(inputs[2], point, (plane * std::ssize(point) * to.inner) + pixel,
                         to.inner);
            find_position(k % taps, kernel, tap);
            for (std::size_t i = 0; i < axes.size(); ++i) {
              point[i] += static_cast<double>((place[i] * axes[i].stride) - axes[i].pad_begin +
                                              (tap[i] * axes[i].dilation));
            }
            const std::vector<Corner> corners = corners_of(point, axes);
            for (int64_t c = k / taps * per_group; c < ((k / taps) + 1) * per_group; ++c) {
              double value = 0;
              for (const Corner& corner : corners)
                value += corner.weight * x[(((n * from.length) + c) * from.inner) + corner.offset];
              patch[(c * taps) + (k % taps)] = value * mask;
            }
          }
          std::ranges::fill(sums, 0);
          if (inputs[3]) load<double>(inputs[3], sums);
          for (int64_t m = 0; m < to.length; ++m) {
            const double* terms = patch.data() + (m / (to.length / conv.groups) * depth);
            for (int64_t i = 0; i < depth; ++i) sums[m] += weights[(m * depth) + i] * terms[i];
          }
          store<double>(sums, outputs[0], (n * to.length * to.inner) + pixel, to.inner);
        }
      });
}

OpPtr make_deform_conv(const Attributes& attributes) {
  return std::make_shared<DeformConv>(attributes);
}

}  // namespace ferrule::ops
