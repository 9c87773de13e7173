#pragma once

#include <utility>

#include "cpu/kernels.h"

namespace ferrule::cpu {

/// The same buffer, seen another way.
inline Operand with_view(const Operand& operand, Strided view) {
  return {std::move(view), operand.type, operand.buffer};
}

/// A kernel made of copies, which takes any layout, and keeps that of its first input.
class MovingKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& /*view*/) const final {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const final {
    return inputs[0]->order();
  }

  bool can_write(const Strided& /*view*/) const final { return true; }
};

}  // namespace ferrule::cpu
