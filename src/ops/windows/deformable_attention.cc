#include "ops/windows/deformable_attention.h"

#include <algorithm>

#include "ops/elements.h"
#include "ops/loops.h"
#include "ops/reductions/softmax.h"
#include "ops/rules.h"
#include "ops/windows/grid_sample.h"

namespace ferrule::ops {
namespace {

using Self = DeformableAttention;

std::vector<double> grid_of(const Self::Options& options, Inputs inputs, const Shape& shape) {
  const auto spread = [&](const Tensor& x) {
    return widen<double>(arrange(x, Strided::dense(x.shape()).broadcast(shape)));
  };
  std::vector<double> grid = spread(inputs[Self::kOffsets]);
  for (const Tensor& factor : inputs.subspan(Self::kFirstFactor)) {
    if (factor) std::ranges::transform(grid, spread(factor), grid.begin(), std::multiplies());
  }
  const Tensor& given = inputs[Self::kOrigins];
  const std::vector<double> origins = given ? spread(given) : std::vector<double>(grid.size());
  std::ranges::transform(grid, origins, grid.begin(), [&](double offset, double origin) {
    return (offset * options.scale) + (origin * options.origin_scale) + options.shift;
  });
  return grid;
}

/// Adds `weight` times the sample at `point` to `sums`. Pixels lie `pitch` apart.
void add_sample(const float* picture, int64_t pitch, const Self::Level& level, const double* point,
                double weight, std::span<double> sums) {
  const GridSample sampler(GridSample::Mode::Linear, GridSample::Padding::Zeros, false);
  GridTaps columns;
  GridTaps rows;
  sampler.taps_at(point[0], level.width, columns);
  sampler.taps_at(point[1], level.height, rows);
  for (std::size_t channel = 0; channel < sums.size(); ++channel) {
    double sample = 0;
    for (const GridTap& row : rows) {
      for (const GridTap& column : columns) {
        const float* pixel = picture + (((row.index * level.width) + column.index) * pitch);
        sample += row.weight * column.weight * pixel[channel];
      }
    }
    sums[channel] += weight * sample;
  }
}

}  // namespace

int64_t Self::Options::pixels() const {
  int64_t total = 0;
  for (const Level& level : levels) total += level.height * level.width;
  return total;
}

int64_t Self::Options::points() const {
  int64_t total = 0;
  for (const Level& level : levels) total += level.points;
  return total;
}

void DeformableAttention::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dim any = Dim::unknown();
  expect_shape(inputs[kValues], {any, options.pixels(), any, any}, "values");
  expect_rank(inputs[kWeights], 4, "weights");
  const Dims& values = inputs[kValues]->dims();
  const Dim queries = inputs[kWeights]->dims()[1];
  Dims grid = {values[0], queries, values[2], options.points()};
  expect_shape(inputs[kWeights], grid, "weights");
  grid.emplace_back(2);
  for (const Fact* part : inputs.subspan(kOffsets)) expect_broadcasts_to(part, grid, "locations");
  outputs[0].shape = {values[0], queries, values[2] * values[3]};
}

void DeformableAttention::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  Tensor weights = inputs[kWeights];
  if (options.has_softmax) {
    weights = Tensor::uninitialized(DataType::Float32, weights.shape());
    Softmax(-1).compute(inputs.subspan(kWeights, 1), {&weights, 1}, workers);
  }
  Shape shape = weights.shape();
  shape.push_back(2);
  const std::vector<double> grid = grid_of(options, inputs, shape);
  const int64_t queries = shape[1];
  const int64_t heads = shape[2];
  const int64_t points = shape[3];
  const int64_t channels = inputs[kValues].shape()[3];
  const int64_t pitch = heads * channels;
  std::vector<double> y(outputs[0].size());
  workers.share(std::ssize(y) / channels, 8 * points * channels, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* picture = inputs[kValues].data<float>().data() + (row % heads * channels) +
                             (row / heads / queries * options.pixels() * pitch);
      int64_t point = row * points;
      for (const Level& level : options.levels) {
        for (const int64_t last = point + level.points; point < last; ++point) {
          add_sample(picture, pitch, level, &grid[2 * point], weights.data<float>()[point],
                     std::span(y).subspan(row * channels, channels));
        }
        picture += level.height * level.width * pitch;
      }
    }
  });
  store<double>(y, outputs[0]);
}

}  // namespace ferrule::ops
