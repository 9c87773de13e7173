#include "gpu/operators/axes.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/errors.h"

namespace ferrule::gpu {
namespace {

std::vector<Axes::Axis> listed(const Shape& shape, const std::vector<Strides>& operands) {
  std::vector<Axes::Axis> axes;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Axes::Axis& added = axes.emplace_back(Axes::Axis{shape[axis], {}});
    for (std::size_t i = 0; i < operands.size(); ++i) added.strides[i] = operands[i][axis];
  }
  return axes;
}

bool continues(const Axes::Axis& inner, const Axes::Axis& outer) {
  return std::ranges::equal(inner.strides, outer.strides,
                            [&](int64_t in, int64_t out) { return in * inner.size == out; });
}

}  // namespace

Axes::Axes(const Shape& shape, const std::vector<Strides>& operands)
    : Axes(listed(shape, operands)) {}

Axes::Axes(std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(axes, {}, [](const Axis& axis) {
    return axis.strides[0] != 0 ? std::abs(axis.strides[0]) : INT64_MAX;
  });
  for (const Axis& axis : axes) {
    if (!axes_.empty() && continues(axes_.back(), axis)) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {}});
}

int64_t Axes::count() const {
  int64_t count = 1;
  for (const Axis& axis : axes_) count *= axis.size;
  return count;
}

bool Axes::is_four_wide(std::size_t operand, const Argument& argument) const {
  return axes_[0].strides[operand] == 1 && axes_[0].size % 4 == 0 && argument.starts_on_four() &&
         keeps_fours(operand, 1);
}

bool Axes::keeps_fours(std::size_t operand, std::size_t first) const {
  return std::ranges::all_of(std::span(axes_).subspan(first),
                             [&](const Axis& axis) { return axis.strides[operand] % 4 == 0; });
}

void Axes::take_fours() {
  axes_[0].size /= 4;
  for (int64_t& stride : axes_[0].strides) stride *= 4;
}

Walk Axes::walk() const {
  if (std::ssize(axes_) > kWalkAxes) {
    unsupported("a GPU kernel takes up to {} separate axes, got {}", kWalkAxes, axes_.size());
  }
  Walk walk{to_int(count()), static_cast<int>(axes_.size()), {}};
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    walk.axes[axis].extent = to_divisor(axes_[axis].size);
    std::ranges::transform(axes_[axis].strides, walk.axes[axis].strides, to_int);
  }
  return walk;
}

Strides position_along(std::size_t axis, std::size_t rank) {
  Strides strides(rank);
  strides[axis] = 1;
  return strides;
}

}  // namespace ferrule::gpu
