#pragma once

#include <span>

#include "cpu/simd/operands.h"

// The loops of convolutions and pools.
namespace ferrule::cpu::simd {

/// A window over a picture.
struct Windows {
  Picture<const float> input;
  Slide y;
  Slide x;
  int64_t output_width;
  float padding = 0;  ///< Only where windows are laid out may it be anything else.
};

/// Some rows of a convolution that treats each channel alone, or each small group of them.
struct Depthwise {
  Windows windows;

  /// [each tap of each of a group's inputs][channels rounded up to whole vectors].
  const float* weights;
  const float* bias;  ///< Padded like a row of those.
  int64_t first_row;
  int64_t rows;
  Sink out;  ///< A row per pixel, from `first_row` on, like the residual.
  Epilogue epilogue;

  /// The channels in a group. Above 1 it must divide a vector's lanes, the channels must fill a
  /// vector, and the window be 3 wide, with a stride up to 2 and no dilation along x.
  int64_t group = 1;
};

/// Some pixels of a convolution whose groups have at most two vectors of outputs each. Gathering
/// the windows would cost as much as so few products, so the input is read in place.
struct NarrowConv {
  static constexpr int64_t kMaxTaps = 64;

  Windows windows;
  int64_t groups;
  int64_t outputs;       ///< Per group.
  const float* weights;  ///< [group][tap][input][outputs rounded up to whole vectors], aligned.
  const float* bias;     ///< [group][the same].
  const float* zeros;    ///< One for each of the input's channels.
  int64_t first;
  int64_t count;
  Sink out;  ///< A row per pixel, from `first` on, like the residual.
  Epilogue epilogue;
};

struct WindowRoutines {
  /// Lays out the windows of `count` output pixels from `first` on, each in the order y, x,
  /// channel: a row per pixel, or, from an input with any strides, a column per pixel.
  void (*windows_to_rows)(const Windows& windows, int64_t first, int64_t count, Sink out);
  void (*windows_to_columns)(const Windows& windows, int64_t first, int64_t count, Sink out);

  void (*depthwise)(const Depthwise& depthwise);
  void (*narrow_conv)(const NarrowConv& conv);

  /// The weighted sum of some rows, and the maximum of one or more. NaN wins a maximum.
  void (*blend)(std::span<const float* const> rows, const float* weights, int64_t length,
                float* out);
  void (*maximum)(std::span<const float* const> rows, int64_t length, float* out);

  /// `out = in ^ flip`.
  void (*flip)(int64_t length, const std::uint8_t* in, std::uint8_t flip, std::uint8_t* out);

  /// The same from up to four planes, into a word for each pixel.
  void (*interleave)(int64_t pixels, int64_t planes, Rows<const std::uint8_t> in, std::uint8_t flip,
                     std::uint8_t* out);
};

}  // namespace ferrule::cpu::simd
