#include "ops/reductions/softmax_average.h"

#include "ops/loops.h"
#include "ops/reductions/softmax.h"
#include "ops/rules.h"

namespace ferrule::ops {

void SoftmaxAverage::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], axis + 1, "logits");
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  expect_shape(inputs[1], {std::exchange(shape[axis], 1)}, "values");
}

void SoftmaxAverage::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  Tensor shares = Tensor::uninitialized(DataType::Float32, inputs[0].shape());
  Softmax(static_cast<int64_t>(axis)).compute(inputs.first(1), {&shares, 1}, workers);
  const Lanes lanes(shares.shape(), axis);
  const auto values = inputs[1].data<float>();
  for (int64_t lane = 0; float& average : outputs[0].data<float>()) {
    const int64_t first = (lane / lanes.inner * lanes.length * lanes.inner) + (lane % lanes.inner);
    double sum = 0;
    for (int64_t i = 0; i < lanes.length; ++i) {
      sum += double{shares.data<float>()[first + (i * lanes.inner)]} * values[i];
    }
    average = static_cast<float>(sum);
    ++lane;
  }
}

}  // namespace ferrule::ops
