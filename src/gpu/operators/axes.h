#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "gpu/kernel.h"

namespace ferrule::gpu {

#include "gpu/kernels/walk.params"

/// The size of the groups of kernels that include walk.inc.
inline constexpr int64_t kWalkThreads = 256;

/// Several arrangements of one shape, on their way to being a Walk. It follows the memory order of
/// the first, and merges axes wherever all allow it.
class Axes {
 public:
  struct Axis {
    int64_t size;
    std::array<int64_t, kWalkOperands> strides;
  };

  Axes(const Shape& shape, const std::vector<Strides>& operands);
  explicit Axes(std::vector<Axis> axes);

  /// The innermost first; never empty.
  const std::vector<Axis>& all() const { return axes_; }
  int64_t count() const;

  /// Whether the operand is the same all along the innermost axis.
  bool repeats(std::size_t operand) const { return axes_[0].strides[operand] == 0; }

  /// Whether an operand of words or halves can be taken four at a time along the innermost axis.
  bool is_four_wide(std::size_t operand, const Argument& argument) const;

  /// Whether no step along an axis from `first` on moves the operand off a multiple of four.
  bool keeps_fours(std::size_t operand, std::size_t first = 0) const;

  /// Makes each four along the innermost axis one step.
  void take_fours();

  /// Throws Unsupported for too many axes or elements.
  Walk walk() const;

  /// A thread for each step.
  std::array<int64_t, 3> groups() const { return flat_groups(ceil_divide(count(), kWalkThreads)); }

 private:
  std::vector<Axis> axes_;
};

/// A view's stride, or 0 along an axis on which no step can be taken.
inline int64_t step_along(const Strided& view, std::size_t axis) {
  return view.shape[axis] > 1 ? view.strides[axis] : 0;
}

/// Strides whose offset is the position along one axis.
Strides position_along(std::size_t axis, std::size_t rank);

/// A kernel that reads and writes tensors however they lie.
class StridedKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& /*view*/) const final {
    return std::nullopt;
  }

  /// That of the first input, which has the output's rank.
  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const override {
    return inputs[0]->order();
  }

  bool can_write(const Strided& /*view*/) const final { return true; }
};

}  // namespace ferrule::gpu
