#include "ops/windows/max_pool_series.h"

#include "ops/movement/concat.h"
#include "ops/rules.h"
#include "ops/windows/pool.h"

namespace ferrule::ops {

void MaxPoolSeries::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[0], 4, "input");
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  shape[1] = shape[1] * count;
}

void MaxPoolSeries::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const auto [down, across] = radii;
  const MaxPool pool(
      {.kernel_shape = {(2 * down) + 1, (2 * across) + 1}, .pads = {down, across, down, across}});
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < count; ++i) {
    Tensor part = Tensor::uninitialized(DataType::Float32, inputs[0].shape());
    pool.compute(parts.empty() ? inputs : Inputs(&parts.back(), 1), {&part, 1}, workers);
    parts.push_back(std::move(part));
  }
  Concat(1).compute(parts, outputs, workers);
}

}  // namespace ferrule::ops
