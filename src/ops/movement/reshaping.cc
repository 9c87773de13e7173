#include <algorithm>

#include "base/limits.h"
#include "ops/axis_set.h"
#include "ops/movement/views.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// The size that -1 stands for beside `others`. None if there is no such size. Symbols and zeros
/// that are on both sides cancel.
std::optional<Dim> remaining_size(Dims input, const Dims& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    const auto same = std::ranges::find(input, size);
    if (same != input.end()) {
      input.erase(same);
    } else {
      divisor = divisor * size;
    }
  }
  if (!divisor.is_constant() || divisor == 0) {
    return divisor == 0 && to_shape(input) ? std::nullopt : std::optional(Dim::unknown());
  }
  Dim constant = 1;
  Dim open = 1;
  for (const Dim& size : input) {
    Dim& factor = size.is_constant() ? constant : open;
    factor = factor * size;
  }
  if (constant.value() % divisor.value() == 0) return open * (constant.value() / divisor.value());
  if (open == 1) return std::nullopt;
  return divisor.value() % constant.value() == 0
             ? floor_divide(open, divisor.value() / constant.value())
             : Dim::unknown();
}

/// Beside a 0 that is meant, any size would do for a -1. It takes what the other sizes leave.
Dims without_zeros(Dims sizes) {
  std::erase(sizes, 0);
  return sizes;
}

}  // namespace

DataType Reshaping::output_type(InputTypes inputs, std::size_t /*index*/) const {
  if (inputs.size() > 1) expect_type(inputs[1], Types::Index, "input 1");
  return inputs[0];
}

std::optional<Strided> Reshaping::view(const Strided& source, InputFacts /*inputs*/,
                                       std::span<const Shape> output_shapes,
                                       std::size_t /*index*/) const {
  return source.reshaped(output_shapes[0]);
}

std::optional<Strided> Reshaping::reverse_view(const Strided& result,
                                               const Shape& source_shape) const {
  return result.reshaped(source_shape);
}

void Identity::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void Reshape::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dims& input = inputs[0]->dims();
  const std::optional<Dims> target = list_elements(*inputs[1], kMaxRank, "shape");
  if (!target) return;
  const auto refuse = [&] {
    invalid("{} cannot be reshaped to {}", to_string(input), to_string(*target));
  };

  Dims shape;
  shape.reserve(target->size());
  std::optional<std::ptrdiff_t> free_axis;
  for (std::size_t axis = 0; axis < target->size(); ++axis) {
    const Dim& size = (*target)[axis];
    if (size == -1 && !free_axis) {
      free_axis = axis;
    } else if (size == 0 && !allow_zero) {
      if (axis >= input.size()) refuse();
      shape.push_back(input[axis]);
    } else if (size.is_constant()) {
      if (size.value() < 0) refuse();
      shape.push_back(size);
    } else {
      // In a run it may turn out to be a -1, or a 0 that keeps another size.
      const bool may_keep = !allow_zero && axis < input.size();
      const bool stands =
          (may_keep ? size - 1 : size).is_size() || (axis < input.size() && size == input[axis]);
      shape.push_back(stands ? size : Dim::unknown());
    }
  }
  if (free_axis) {
    std::optional<Dim> size = remaining_size(input, shape);
    if (!size && allow_zero && std::ranges::count(shape, 0) > 0)
      size = remaining_size(without_zeros(input), without_zeros(shape));
    if (!size) refuse();
    shape.insert(shape.begin() + *free_axis, size.value_or(0));
  }
  if (differs(product(input), product(shape))) refuse();
  outputs[0].shape = std::move(shape);
}

void Flatten::infer(InputFacts inputs, OutputFacts outputs) const {
  const std::span<const Dim> dims = inputs[0]->dims();
  const std::size_t split =
      axis == std::ssize(dims) ? dims.size() : resolve_axis(axis, dims.size());
  outputs[0].shape = {product(dims.first(split)), product(dims.subspan(split))};
}

void Squeeze::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims shape = inputs[0]->dims();
  auto axes = distinct_axes(inputs[1], shape.size());
  if (axes && axes->empty()) {
    if (!std::ranges::all_of(shape, &Dim::is_constant)) return;
    std::erase(shape, 1);
  } else if (axes) {
    std::ranges::reverse(*axes);
    for (const std::size_t axis : *axes) {
      if (differs(shape[axis], 1))
        invalid("axis {} of {} is not of size 1", axis, to_string(inputs[0]->dims()));
      shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    }
  } else if (product(inputs[1]->dims()) == 1 && !shape.empty()) {
    shape = unknown_dims(shape.size() - 1);
  } else {
    return;
  }
  outputs[0].shape = std::move(shape);
}

void Unsqueeze::infer(InputFacts inputs, OutputFacts outputs) const {
  const std::optional<Dims> listed = list_elements(*inputs[1], kMaxRank, "axes");
  if (!listed) return;
  Dims shape = unknown_dims(inputs[0]->rank() + listed->size());
  if (const auto axes = listed_axes(inputs[1], shape.size())) {
    for (const std::size_t axis : *axes) shape[axis] = 1;
    auto next = inputs[0]->dims().begin();
    for (Dim& size : shape) {
      if (size.is_unknown()) size = *next++;
    }
  }
  outputs[0].shape = std::move(shape);
}

OpPtr make_flatten(const Attributes& attributes) {
  return std::make_shared<Flatten>(attributes.get<int64_t>("axis", 1));
}

OpPtr make_reshape(const Attributes& attributes) {
  return std::make_shared<Reshape>(flag(attributes, "allowzero"));
}

}  // namespace ferrule::ops
