#include "ops/movement/reshape_rows.h"

#include <array>
#include <optional>
#include <utility>

#include "ops/rules.h"

namespace ferrule::ops {

void ReshapeRows::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 1, "input");
  Dims dims = inputs[0]->dims();
  const Dim length = std::exchange(dims.back(), width);
  const Fact resized{inputs[0]->type, std::move(dims)};
  reshape.infer(std::array{&resized, inputs[1]}, outputs);
  if (std::optional<Dims>& shape = outputs[0].shape) shape->back() = length;
}

}  // namespace ferrule::ops
