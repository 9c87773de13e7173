#pragma once

#include "cpu/kernels.h"
#include "ops/windows/window.h"

// Tensors of [N, C, H, W] as pictures with their channels last. One of [N, C, W] is one row high.
namespace ferrule::cpu {

/// Whether a value is known to have one or two spatial axes.
inline bool is_picture(const Value& value) {
  return value.shape && (value.rank() == 3 || value.rank() == 4);
}

template <class T>
simd::Picture<T> picture(const Operand& operand, int64_t index) {
  const bool has_rows = operand.rank() == 4;
  return {operand.first<T>() + (index * operand.strides[0]),
          has_rows ? operand.shape[2] : 1,
          operand.shape.back(),
          operand.shape[1],
          has_rows ? operand.strides[2] : 0,
          operand.strides.back(),
          operand.strides[1]};
}

/// Whether the channels are consecutive, and the pixels evenly spaced across the ends of rows.
inline bool has_pixel_rows(const Strided& view) {
  return is_consecutive(view, 1) && (view.rank() == 3 || view.shape[2] <= 1 || view.shape[3] <= 1 ||
                                     view.strides[2] == view.shape[3] * view.strides[3]);
}

/// How far apart the pixels of a view that `has_pixel_rows` are.
inline int64_t pixel_stride(const Strided& view) {
  return view.shape.back() > 1 ? view.strides.back() : view.strides[2];
}

/// One picture of an operand that `has_pixel_rows`, as a row per pixel. Null if it is omitted.
template <class T>
simd::Rows<T> pixel_rows(const Operand& operand, int64_t index) {
  if (!operand) return {};
  return {operand.first<T>() + (index * operand.strides[0]), pixel_stride(operand)};
}

/// The vertical axis of a window, then the horizontal one.
inline std::array<ops::WindowAxis, 2> two_axes(const std::vector<ops::WindowAxis>& axes) {
  return {axes.size() == 2 ? axes[0] : ops::WindowAxis{1, 1, 1, 1, 1, 0, 0}, axes.back()};
}

/// A kernel whose first input and output are pictures.
class PictureKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input > 0) return Kernel::needs_copy(input, view);
    return is_consecutive(view, 1) ? std::nullopt : std::optional(channels_last(view.rank()));
  }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return channels_last(output.size());
  }

  bool can_write(const Strided& view) const override { return has_pixel_rows(view); }
};

}  // namespace ferrule::cpu
