#pragma once

#include <algorithm>

#include "cpu/kernels.h"

namespace ferrule::cpu {

/// A kernel whose output lies as its largest input does.
class FollowingKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& /*view*/) const final {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& output) const final {
    const auto size = [&](const Strided* view) {
      return view != nullptr && view->rank() <= output.size() ? element_count(view->shape) : -1;
    };
    return std::ranges::max(inputs, {}, size)->broadcast(output).order();
  }

  bool can_write(const Strided& /*view*/) const final { return true; }
};

}  // namespace ferrule::cpu
