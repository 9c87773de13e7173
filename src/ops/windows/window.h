#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/dim.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// How a window slides along one spatial axis. Tap `k` of output `o` reads the input at
/// `o * stride - pad_begin + k * dilation`. With `ceil_mode`, that may lie beyond `pad_end`.
struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad_begin;
  int64_t pad_end;
};

/// The attributes that convolutions and pools share. An empty list stands for its default.
struct Window {
  enum class AutoPad : std::uint8_t { NotSet, Valid, SameUpper, SameLower };

  Shape kernel_shape = {};
  Shape strides = {};
  Shape dilations = {};
  Shape pads = {};  ///< Before each axis, then after each. Only for `AutoPad::NotSet`.
  AutoPad auto_pad = AutoPad::NotSet;
  bool ceil_mode = false;

  static Window from(const Attributes& attributes);

  int64_t stride(std::size_t axis) const { return strides.empty() ? 1 : strides[axis]; }
  int64_t dilation(std::size_t axis) const { return dilations.empty() ? 1 : dilations[axis]; }
  int64_t pad_begin(std::size_t axis) const { return pads.empty() ? 0 : pads[axis]; }
  int64_t pad_end(std::size_t axis) const {
    return pads.empty() ? 0 : pads[(pads.size() / 2) + axis];
  }

  /// Throws unless the lists suit a kernel of this shape.
  void check(std::span<const Dim> kernel) const;

  /// The output's spatial sizes, from those of the input and the kernel. Throws if they do not fit.
  Dims output_dims(std::span<const Dim> input, std::span<const Dim> kernel) const;

  /// Each spatial axis, for sizes that `output_dims` has accepted.
  std::vector<WindowAxis> resolve(std::span<const int64_t> input,
                                  std::span<const int64_t> kernel) const;
};

/// One place of a window, for plain kernels. Offsets count within one channel.
struct Footprint {
  struct Tap {
    int64_t input;
    int64_t kernel;
  };

  int64_t output = 0;
  std::vector<Tap> taps;    ///< Those that lie on the input, in row-major order.
  int64_t padded_taps = 0;  ///< How many lie on the input or its padding.
};

/// Visits each place of a window, in the order of the output.
void for_each_footprint(std::span<const WindowAxis> axes,
                        const std::function<void(const Footprint&)>& visit);

}  // namespace ferrule::ops
