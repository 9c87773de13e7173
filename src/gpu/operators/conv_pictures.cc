#include "gpu/operators/conv_pictures.h"

namespace ferrule::gpu {
namespace {

ConvAxis to_conv_axis(const ops::WindowAxis& axis) {
  // With both pads in range, no coordinate in them wraps around into the picture.
  to_int(axis.pad_end);
  return {.inputs = static_cast<uint>(to_int(axis.input)),
          .outputs = to_divisor(axis.output),
          .taps = to_divisor(axis.kernel),
          .stride = to_divisor(axis.stride),
          .pad = static_cast<uint>(to_int(axis.pad_begin)),
          .dilation = static_cast<uint>(axis.kernel > 1 ? axis.dilation : 1)};
}

}  // namespace

std::optional<AxisOrder> ConvKernel::needs_copy(std::size_t input, const Strided& view) const {
  constexpr int64_t kFewChannels = 4;
  if (input == 2) return Kernel::needs_copy(input, view);
  const bool suits = input == 3 || view.shape[1] <= kFewChannels || view.strides[1] == 1;
  return suits ? std::nullopt : std::optional(channels_last(view.rank()));
}

PixelRows pixel_rows(const Strided& picture) {
  if (picture.rank() == 0) return {};
  return {.image = wrapped_stride(picture, 0),
          .y = picture.rank() == 4 ? wrapped_stride(picture, 2) : 0,
          .x = wrapped_stride(picture, picture.rank() - 1),
          .channel = wrapped_stride(picture, 1),
          .is_wide = 0};
}

void set_window(Product& product, const std::vector<ops::WindowAxis>& axes) {
  product.down = axes.size() == 2 ? to_conv_axis(axes[0]) : single_tap(1);
  product.across = to_conv_axis(axes.back());
}

}  // namespace ferrule::gpu
