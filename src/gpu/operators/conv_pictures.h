#pragma once

#include <vector>

#include "gpu/operators/product_launch.h"

// Tensors of [N, C, H, W] as pictures with their channels last. One of [N, C, W] is one line high.
namespace ferrule::gpu {

/// The most taps that a kernel may loop over.
inline constexpr int64_t kMostLoopedTaps = 16384;

/// A kernel whose first input and output are pictures.
class ConvKernel : public Kernel {
 public:
  /// A picture of a few channels, as a network's first is, is read as it lies.
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override;

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const final {
    return channels_last(output.size());
  }

  bool can_write(const Strided& /*view*/) const final { return true; }
};

/// Zeros for an omitted operand.
PixelRows pixel_rows(const Strided& picture);

inline int64_t channel_stride(const PixelRows& strides) {
  return static_cast<int>(strides.channel);
}

/// A matrix for each group, from the strides between groups by slot.
inline Walk group_batch(int64_t groups, const std::array<int64_t, kWalkOperands>& strides) {
  return Axes({{groups, strides}}).walk();
}

/// Sets a product's `down` and `across`.
void set_window(Product& product, const std::vector<ops::WindowAxis>& axes);

KernelPtr lower_transposed_conv(const ops::ConvTranspose& op, const Value& weights,
                                Lowering& lowering);

}  // namespace ferrule::gpu
