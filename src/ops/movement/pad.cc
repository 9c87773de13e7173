#include "ops/movement/pad.h"

#include "graph/evaluate.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// The amounts before each axis and then after each. None if it is open which axes they are for.
std::optional<Dims> spread_amounts(InputFacts inputs) {
  const std::size_t rank = inputs[0]->rank();
  const auto axes = listed_axes(inputs[3], rank);
  if (!axes) return std::nullopt;
  const std::size_t count = axes->size();
  if (inputs[1]->shape) expect_shape(inputs[1], {static_cast<int64_t>(2 * count)}, "pads");
  const Dims listed = inputs[1]->elements().value_or(unknown_dims(2 * count));
  Dims amounts(2 * rank, 0);
  for (std::size_t i = 0; i < count; ++i) {
    amounts[(*axes)[i]] = listed[i];
    amounts[rank + (*axes)[i]] = listed[count + i];
  }
  return amounts;
}

/// How many elements are left of an axis after the negative amounts.
int64_t kept(int64_t size, int64_t before, int64_t after) {
  return checked_add(size + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
}

int64_t source_index(Pad::Mode mode, int64_t index, int64_t size) {
  if (mode == Pad::Mode::Edge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period = mode == Pad::Mode::Wrap ? size : 2 * (size - 1);
  const int64_t phase = index - (floor_divide(index, period) * period);
  return phase < size ? phase : period - phase;
}

}  // namespace

std::optional<std::vector<int64_t>> Pad::amounts(InputFacts inputs) {
  const std::optional<Dims> spread = spread_amounts(inputs);
  return spread ? to_shape(*spread) : std::nullopt;
}

DataType Pad::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Index, "pads");
  expect_type(inputs[3], Types::Index, "axes");
  return common_type(std::array{inputs[0], inputs[2]}, Types::Any);
}

void Pad::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[2], "constant_value");
  const Dims& input = inputs[0]->dims();
  Dims& shape = outputs[0].shape.emplace(unknown_dims(input.size()));
  const std::optional<Dims> spread = spread_amounts(inputs);
  if (!spread) return;
  for (std::size_t axis = 0; axis < input.size(); ++axis)
    shape[axis] = input[axis] + (*spread)[axis] + (*spread)[input.size() + axis];
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const Dim& before = (*spread)[axis];
    const Dim& after = (*spread)[input.size() + axis];
    if (!shape[axis].is_constant()) continue;
    const int64_t size = shape[axis].value();
    const bool has_source = mode == Mode::Constant || !differs(product(shape), 0) ||
                            kept(input[axis].value(), before.value(), after.value()) > 0;
    if (size < 0 || !has_source) {
      invalid("axis {} of {} cannot be padded by {} and {}", axis, to_string(input), before.value(),
              after.value());
    }
  }
}

void Pad::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor& x = inputs[0];
  Tensor& y = outputs[0];
  const std::size_t rank = x.shape().size();
  const std::vector<int64_t> pads = amounts(TensorFacts(inputs)).value_or(Shape(2 * rank));
  Strided from = Strided::dense(x.shape());
  Strided to = Strided::dense(y.shape());
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const int64_t count =
        std::max<int64_t>(kept(x.shape()[axis], pads[axis], pads[rank + axis]), 0);
    from = from.sliced(axis, count > 0 && pads[axis] < 0 ? -pads[axis] : 0, count);
    to = to.sliced(axis, std::max<int64_t>(pads[axis], 0), count);
  }
  if (mode == Mode::Constant) {
    fill(y, inputs[2] ? inputs[2] : Tensor(y.type(), {}));
    copy_strided(element_size(x.type()), x.bytes().data(), from, y.bytes().data(), to);
    return;
  }
  Tensor result = arrange(x, from);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (from.shape[axis] == y.shape()[axis]) continue;
    std::vector<int64_t> indices(y.shape()[axis]);
    int64_t next = -std::max<int64_t>(pads[axis], 0);
    for (int64_t& index : indices) index = source_index(mode, next++, from.shape[axis]);
    result = take(result, axis, indices);
  }
  convert(result, y);
}

OpPtr make_pad(const Attributes& attributes) {
  using enum Pad::Mode;
  return std::make_shared<Pad>(choice<Pad::Mode>(
      attributes, "mode",
      {{"constant", Constant}, {"reflect", Reflect}, {"edge", Edge}, {"wrap", Wrap}}));
}

}  // namespace ferrule::ops
