#include "ops/windows/grid_sample.h"

#include <numeric>

#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/rules.h"
#include "ops/windows/filters.h"

namespace ferrule::ops {
namespace {

/// One spatial axis of the input, which is not empty.
struct Axis {
  /// After how many positions the reflections repeat.
  int64_t period() const { return std::max<int64_t>(2 * (op.align_corners ? size - 1 : size), 1); }

  /// The element that stands at an index, or -1 for a zero.
  int64_t element_at(int64_t index) const {
    if (index >= 0 && index < size) return index;
    if (op.padding == GridSample::Padding::Zeros) return -1;
    if (op.padding == GridSample::Padding::Border) return index < 0 ? 0 : size - 1;
    const int64_t phase = index - (floor_divide(index, period()) * period());
    return phase < size ? phase : period() - phase - (op.align_corners ? 0 : 1);
  }

  /// A position that means the same, and is near enough to fit an integer. It may be NaN.
  double brought_near(double position) const {
    if (op.padding != GridSample::Padding::Reflection)
      return std::clamp(position, -3.0, static_cast<double>(size) + 2);
    const auto length = static_cast<double>(period());
    return std::abs(position) < length ? position : std::fmod(position, length);
  }

  const GridSample& op;
  int64_t size;
};

/// Samples the strings' positions, counted from 1, so that the padding's zero is an empty string.
template <class Kernel>
void pick_strings(const Tensor& x, Tensor& y, const Kernel& sample) {
  std::vector<int64_t> positions(x.size());
  std::iota(positions.begin(), positions.end(), 1);
  Tensor picked = Tensor::uninitialized(DataType::Int64, y.shape());
  sample(Tensor::from(x.shape(), positions), picked);
  std::ranges::transform(
      picked.data<int64_t>(), y.data<std::string_view>().begin(), [&](int64_t position) {
        return position > 0 ? x.data<std::string_view>()[position - 1] : std::string_view();
      });
}

}  // namespace

DataType GridSample::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Float, "grid");
  if (is_complex(inputs[0]) || (inputs[0] == DataType::String && mode == Mode::Nearest))
    return inputs[0];
  return expect_type(inputs[0], Types::NumberOrBool, "input");
}

void GridSample::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 3, "input");
  const Dims& x = inputs[0]->dims();
  const Dims& grid = inputs[1]->dims();
  Dims expected = unknown_dims(x.size());
  expected.front() = x[0];
  expected.back() = std::ssize(x) - 2;
  expect_shape(inputs[1], expected, "grid");
  Dims& shape = outputs[0].shape.emplace(Dims{merge(x[0], grid[0]), x[1]});
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
}

void GridSample::any_taps(double position, int64_t size, GridTaps& result) const {
  const Axis axis{*this, size};
  result.count = 0;
  const auto include = [&](int64_t index, double weight) {
    const int64_t element = axis.element_at(index);
    if (element < 0) return;
    int at = 0;
    while (at < result.count && result.taps[at].index != element) ++at;
    if (at == result.count) result.taps[result.count++] = {element, 0};
    result.taps[at].weight += weight;
  };
  position = axis.brought_near(position);
  if (std::isnan(position)) return include(0, position);
  if (mode == Mode::Nearest) return include(static_cast<int64_t>(std::rint(position)), 1.0);
  const auto below = static_cast<int64_t>(std::floor(position));
  for (int64_t index = below - reach() + 1; index <= below + reach(); ++index) {
    const double distance = static_cast<double>(index) - position;
    include(index, mode == Mode::Linear ? linear_filter(distance) : cubic_filter(distance, -0.75));
  }
}

void GridSample::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const auto sample = [&](const Tensor& x, Tensor& y) {
    compute(std::array{x, inputs[1]}, {&y, 1}, workers);
  };
  if (is_complex(inputs[0].type())) return for_each_part(inputs[0], outputs[0], sample);
  if (inputs[0].type() == DataType::String) return pick_strings(inputs[0], outputs[0], sample);
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> grid = widen<double>(inputs[1]);
  const auto sizes = std::span(inputs[0].shape()).subspan(2);
  const int64_t plane = element_count(sizes);
  const Lanes lanes(outputs[0].shape(), 1);
  std::vector<double> y(outputs[0].size());
  const auto sample_points = [&](int64_t begin, int64_t end) {
    std::vector<GridTap> taps;
    std::vector<GridTap> outer_taps;
    GridTaps axis_taps;
    for (int64_t point = begin; point < end; ++point) {
      const double* coordinate = grid.data() + ((point + 1) * std::ssize(sizes));
      taps.assign(1, {0, 1});
      for (const int64_t size : sizes) {
        taps_at(*--coordinate, size, axis_taps);
        outer_taps.swap(taps);
        taps.clear();
        for (const GridTap& outer : outer_taps) {
          for (const GridTap& inner : axis_taps)
            taps.push_back({(outer.index * size) + inner.index, outer.weight * inner.weight});
        }
      }
      const int64_t first_channel = point / lanes.inner * lanes.length;
      const int64_t place = point % lanes.inner;
      for (int64_t channel = first_channel; channel < first_channel + lanes.length; ++channel) {
        double sum = 0;
        for (const GridTap& tap : taps) sum += tap.weight * x[(channel * plane) + tap.index];
        y[(channel * lanes.inner) + place] = sum;
      }
    }
  };
  if (plane > 0) workers.share(lanes.outer * lanes.inner, 16 * (8 + lanes.length), sample_points);
  store<double>(y, outputs[0]);
}

OpPtr make_grid_sample(const Attributes& attributes) {
  using enum GridSample::Mode;
  using enum GridSample::Padding;
  return std::make_shared<GridSample>(
      choice<GridSample::Mode>(attributes, "mode",
                               {{"linear", Linear},
                                {"bilinear", Linear},
                                {"nearest", Nearest},
                                {"cubic", Cubic},
                                {"bicubic", Cubic}}),
      choice<GridSample::Padding>(
          attributes, "padding_mode",
          {{"zeros", Zeros}, {"border", Border}, {"reflection", Reflection}}),
      flag(attributes, "align_corners"));
}

}  // namespace ferrule::ops
