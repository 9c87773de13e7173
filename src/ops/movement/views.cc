#include "ops/movement/views.h"

#include <algorithm>

#include "base/limits.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// What a Slice asks of one axis.
struct Cut {
  std::size_t axis;
  Dim start;
  Dim end;
  Dim step;

  /// For constants: the first position, and how many there are.
  std::pair<int64_t, int64_t> positions(int64_t size) const {
    if (size == 0) return {0, 0};
    const auto from_start = [&](const Dim& index) {
      return index.value() < 0 ? index.value() + size : index.value();
    };
    const int64_t stride = std::clamp(step.value(), -size, size);
    if (stride > 0) {
      const int64_t first = std::clamp<int64_t>(from_start(start), 0, size);
      return {first, ceil_divide(std::clamp(from_start(end), first, size) - first, stride)};
    }
    const int64_t first = std::clamp<int64_t>(from_start(start), 0, size - 1);
    // Exporters write the largest integer for "to the end", whichever way that is.
    const int64_t last = end == INT64_MAX || end == INT32_MAX ? -1 : from_start(end);
    return {first, ceil_divide(first - std::clamp<int64_t>(last, -1, first), -stride)};
  }

  Dim count(const Dim& size) const {
    if (!start.is_constant() || !step.is_constant()) return Dim::unknown();
    if (size.is_constant() && end.is_constant()) return positions(size.value()).second;
    // From within the first step to the very end, no clamp can apply.
    const bool to_end = end == size || (end.is_constant() && end.value() >= kMaxElements);
    if (!to_end || start.value() < 0 || start.value() >= step.value()) return Dim::unknown();
    return floor_divide(size + (step.value() - 1 - start.value()), step.value());
  }
};

/// None if it is open which axes are cut.
std::optional<std::vector<Cut>> cuts(InputFacts inputs) {
  const auto rank = static_cast<int64_t>(inputs[0]->rank());
  const std::optional<Dims> starts = list_elements(*inputs[1], rank, "starts");
  if (!starts) return std::nullopt;
  const auto list = [&](std::size_t input, std::string_view what) {
    const Dims elements =
        list_elements(*inputs[input], rank, what).value_or(unknown_dims(starts->size()));
    if (elements.size() != starts->size()) {
      invalid("{}: expected {} elements, as starts has, got {}", what, starts->size(),
              elements.size());
    }
    return elements;
  };
  const Dims ends = list(2, "ends");
  const Dims steps = inputs[4] != nullptr ? list(4, "steps") : Dims(starts->size(), 1);
  if (inputs[3] != nullptr) list(3, "axes");
  const auto axes = listed_axes(inputs[3], rank);
  if (!axes) return std::nullopt;
  std::vector<Cut> result;
  for (std::size_t i = 0; i < starts->size(); ++i) {
    if (steps[i] == 0) invalid("the step of axis {} is zero", (*axes)[i]);
    result.push_back({(*axes)[i], (*starts)[i], ends[i], steps[i]});
  }
  return result;
}

Dims equal_parts(const Dim& size, int64_t count) {
  const Dim part = floor_divide(size + (count - 1), count);
  Dims parts(count, part);
  parts.back() = size - (part * (count - 1));
  return parts;
}

}  // namespace

Transpose::Transpose(AxisOrder permutation) : permutation(std::move(permutation)) {
  const AxisOrder& axes = this->permutation;
  if (axes.size() > kMaxRank || !std::ranges::is_permutation(axes, row_major(axes.size()))) {
    invalid("attribute \"perm\": expected each axis once, got {}",
            to_string(Shape(axes.begin(), axes.end())));
  }
}

AxisOrder Transpose::order(std::size_t rank) const {
  if (!permutation.empty()) return permutation;
  AxisOrder reversed = row_major(rank);
  std::ranges::reverse(reversed);
  return reversed;
}

void Transpose::infer(InputFacts inputs, OutputFacts outputs) const {
  const AxisOrder axes = order(inputs[0]->rank());
  expect_rank(inputs[0], axes.size(), "input");
  Dims& shape = outputs[0].shape.emplace(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) shape[i] = inputs[0]->dims()[axes[i]];
}

std::optional<Strided> Transpose::view(const Strided& source, InputFacts /*inputs*/,
                                       std::span<const Shape> /*output_shapes*/,
                                       std::size_t /*index*/) const {
  return source.permuted(order(source.rank()));
}

std::optional<Strided> Transpose::reverse_view(const Strided& result,
                                               const Shape& /*source_shape*/) const {
  const AxisOrder axes = order(result.rank());
  AxisOrder inverse(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return result.permuted(inverse);
}

DataType Split::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Index, "split");
  return inputs[0];
}

void Split::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dims& input = inputs[0]->dims();
  const std::size_t index = resolve_axis(axis, input.size());
  const int64_t count = std::ssize(outputs);
  const Fact* sizes = inputs[1] != nullptr && product(inputs[1]->dims()) != 0 ? inputs[1] : nullptr;
  expect_shape(sizes, {count}, "split");
  const Dims parts = sizes == nullptr ? equal_parts(input[index], count)
                                      : sizes->elements().value_or(unknown_dims(count));
  Dim total = 0;
  bool negative = false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].shape.emplace(input)[index] = parts[i];
    total = total + parts[i];
    negative = negative || (parts[i].is_constant() && parts[i].value() < 0);
  }
  if (negative || differs(total, input[index])) {
    invalid("axis {} of {} cannot be split into {}", index, to_string(input), to_string(parts));
  }
}

std::optional<Strided> Split::view(const Strided& source, InputFacts /*inputs*/,
                                   std::span<const Shape> output_shapes, std::size_t index) const {
  const std::size_t along = resolve_axis(axis, source.rank());
  int64_t start = 0;
  for (const Shape& earlier : output_shapes.first(index)) start += earlier[along];
  return source.sliced(along, start, output_shapes[index][along]);
}

DataType Slice::output_type(InputTypes inputs, std::size_t /*index*/) const {
  for (const DataType type : inputs.subspan(1))
    expect_type(type, Types::Index, "starts, ends, axes and steps");
  return inputs[0];
}

void Slice::infer(InputFacts inputs, OutputFacts outputs) const {
  const std::optional<std::vector<Cut>> known = cuts(inputs);
  Dims& shape =
      outputs[0].shape.emplace(known ? inputs[0]->dims() : unknown_dims(inputs[0]->rank()));
  if (!known) return;
  for (const Cut& cut : *known) shape[cut.axis] = cut.count(shape[cut.axis]);
}

std::optional<Strided> Slice::view(const Strided& source, InputFacts inputs,
                                   std::span<const Shape> /*output_shapes*/,
                                   std::size_t /*index*/) const {
  const std::optional<std::vector<Cut>> known = cuts(inputs);
  if (!known) return std::nullopt;
  Strided result = source;
  for (const Cut& cut : *known) {
    const auto [first, count] = cut.positions(source.shape[cut.axis]);
    result = result.sliced(cut.axis, first, count, cut.step.value());
  }
  return result;
}

DataType Expand::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Index, "shape");
  return inputs[0];
}

void Expand::infer(InputFacts inputs, OutputFacts outputs) const {
  if (const std::optional<Dims> shape = listed_shape(*inputs[1], "shape"))
    outputs[0].shape = broadcast(inputs[0]->dims(), *shape);
}

std::optional<Strided> Expand::view(const Strided& source, InputFacts /*inputs*/,
                                    std::span<const Shape> output_shapes,
                                    std::size_t /*index*/) const {
  return source.broadcast(output_shapes[0]);
}

OpPtr make_split(const Attributes& attributes) {
  return std::make_shared<Split>(attributes.get<int64_t>("axis", 0));
}

OpPtr make_transpose(const Attributes& attributes) {
  const Shape axes = attributes.get<Shape>("perm", {});
  return std::make_shared<Transpose>(AxisOrder(axes.begin(), axes.end()));
}

}  // namespace ferrule::ops
