#pragma once

#include <algorithm>
#include <array>

#include "cpu/kernels.h"
#include "ops/windows/window.h"

// Tensors of [N, C, H, W] as pictures with their channels last. One of [N, C, W] is one row high,
// and one of [N, C, D, H, W] is a volume of D such slices.
namespace ferrule::cpu {

/// Whether a value is known to have one or two spatial axes.
inline bool is_picture(const Value& value) {
  return value.shape && (value.rank() == 3 || value.rank() == 4);
}

inline bool is_picture_or_volume(const Value& value) {
  return is_picture(value) || (value.shape && value.rank() == 5);
}

inline int64_t slice_count(const Strided& view) { return view.rank() == 5 ? view.shape[2] : 1; }
inline int64_t slice_stride(const Strided& view) { return view.rank() == 5 ? view.strides[2] : 0; }

template <class T>
simd::Picture<T> picture(const Operand& operand, int64_t index, int64_t slice = 0) {
  const bool has_rows = operand.rank() > 3;
  const std::size_t down = operand.rank() - 2;
  return {operand.first<T>() + (index * operand.strides[0]) + (slice * slice_stride(operand)),
          has_rows ? operand.shape[down] : 1,
          operand.shape.back(),
          operand.shape[1],
          has_rows ? operand.strides[down] : 0,
          operand.strides.back(),
          operand.strides[1]};
}

/// How far apart the pixels of a view that `has_pixel_rows` are.
inline int64_t pixel_stride(const Strided& view) {
  std::size_t axis = view.rank() - 1;
  while (axis > 2 && view.shape[axis] <= 1) --axis;
  return view.strides[axis];
}

/// Whether the channels are consecutive, and the pixels evenly spaced across the ends of rows and
/// of slices.
inline bool has_pixel_rows(const Strided& view) {
  int64_t stride = pixel_stride(view);
  for (std::size_t axis = view.rank() - 1; axis >= 2; --axis) {
    if (view.shape[axis] <= 1) continue;
    if (view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return is_consecutive(view, 1);
}

/// One picture of an operand that `has_pixel_rows`, as a row per pixel. Null if it is omitted.
template <class T>
simd::Rows<T> pixel_rows(const Operand& operand, int64_t index) {
  if (!operand) return {};
  return {operand.first<T>() + (index * operand.strides[0]), pixel_stride(operand)};
}

/// The axes z, y and x of a window. Those that it lacks have one position.
inline std::array<ops::WindowAxis, 3> three_axes(const std::vector<ops::WindowAxis>& axes) {
  std::array<ops::WindowAxis, 3> all;
  all.fill({1, 1, 1, 1, 1, 0, 0});
  std::ranges::copy_backward(axes, all.end());
  return all;
}

/// The vertical axis of a window over a picture, then the horizontal one.
inline std::array<ops::WindowAxis, 2> two_axes(const std::vector<ops::WindowAxis>& axes) {
  return {three_axes(axes)[1], axes.back()};
}

/// A kernel whose first input and output are pictures or volumes.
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
