#pragma once

#include <cstdint>
#include <span>

#include "cpu/simd/operands.h"

// The loops of convolutions and pools.
namespace ferrule::cpu::simd {

struct ProductRoutines;
struct SamplingRoutines;

/// The third axis of a volume. By default there is none.
struct Slices {
  Slide z = {};
  int64_t count = 1;
  int64_t stride = 0;
  int64_t output_height = INT64_MAX;  ///< The rows of one slice of the output.
};

/// A window over a picture, or over a volume whose first slice that is. The rows and pixels of the
/// output are counted on from one slice to the next.
struct Windows {
  /// The slice that tap `k` of output slice `z` reads. One that is padding has no rows.
  Picture<const float> slice(int64_t z, int64_t k) const {
    const int64_t index = (z * slices.z.stride) - slices.z.pad + (k * slices.z.dilation);
    Picture<const float> picture = input;
    if (index >= 0 && index < slices.count) {
      picture.data += index * slices.stride;
    } else {
      picture.height = 0;
    }
    return picture;
  }

  Picture<const float> input;
  Slide y;
  Slide x;
  int64_t output_width;
  float padding = 0;  ///< Only where windows are laid out may it be anything else.
  Slices slices = {};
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

/// Some rows of a few planes of a convolution, with vectors of neighbouring pixels. Each step of
/// the depth reads at a fixed offset from its pixel, so the input must hold its own padding.
struct PlanarConv {
  static constexpr int64_t kMaxOutputs = 4;

  int64_t outputs;
  int64_t rows;
  int64_t columns;
  Source input;  ///< A row for each of the output's. It is read in whole vectors.
  std::span<const std::int32_t> offsets;
  const float* weights;  ///< [output][depth].
  const float* bias;
  Sink out;  ///< The first output's plane.
  int64_t plane_stride;
};

/// What one tap adds to the pixels from `begin` up to `end`.
struct Term {
  Source values;         ///< A row per pixel, from `begin` on.
  const float* weights;  ///< One for each channel, or null for ones.
  int64_t begin;
  int64_t end;
};

/// How each tap of a window over a picture is moved and scaled, by output pixel.
struct Deformation {
  int64_t first_channel;       ///< Where the windows' channels begin among those of all groups.
  int64_t group_channels;      ///< So many channels move together.
  Picture<const float> moves;  ///< Its channels are [group][tap][y, x], with any stride.
  Picture<const float> mask;   ///< [group][tap]. Its data may be null.
};

struct WindowRoutines {
  /// Lays out the windows of `count` output pixels from `first` on, each in the order z, y, x,
  /// channel: a row per pixel, or, from an input with any strides, a column per pixel.
  void (*windows_to_rows)(const Windows& windows, int64_t first, int64_t count, Sink out);
  void (*windows_to_columns)(const Windows& windows, int64_t first, int64_t count, Sink out);

  /// As `windows_to_rows`, but each tap is moved, and read between the four pixels around it.
  void (*deformed_to_rows)(const Windows& windows, const Deformation& deformation, int64_t first,
                           int64_t count, Sink out);

  void (*depthwise)(const Depthwise& depthwise);
  void (*narrow_conv)(const NarrowConv& conv);
  void (*planar_conv)(const PlanarConv& conv);

  /// `out = start + terms`, a row per pixel. `out` may be `start`.
  void (*sum_terms)(int64_t pixels, int64_t channels, Source start, std::span<const Term> terms,
                    Sink out);

  const ProductRoutines& products;

  const SamplingRoutines& sampling;

  /// `out = in ^ flip`.
  void (*flip)(int64_t length, const std::uint8_t* in, std::uint8_t flip, std::uint8_t* out);

  /// The same from up to four planes, into a word for each pixel.
  void (*interleave)(int64_t pixels, int64_t planes, Rows<const std::uint8_t> in, std::uint8_t flip,
                     std::uint8_t* out);
};

}  // namespace ferrule::cpu::simd
