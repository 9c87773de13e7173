#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cpu/simd/scheme.h"
#include "cpu/simd/strips.h"

// The vectorised loops. They see only pointers and sizes, all counted in floats; they neither
// allocate nor throw, and they touch no memory beyond what those describe.
namespace ferrule::cpu::simd {

struct AttentionRoutines;
struct ElementwiseRoutines;
struct MoveRoutines;
struct ReductionRoutines;
struct SelectionRoutines;
struct WindowRoutines;
struct WinogradRoutines;

struct Range {
  float low = 0;
  float high = 0;
};

/// The sum or the product of what two bytes stand for, which is in steps of the output.
struct ByteArithmetic {
  bool adds;
  Encoding a_encoding;
  Encoding b_encoding;
  Levels levels;
  int64_t rows = 0;
  int64_t columns = 0;
  Rows<const std::uint8_t> a = {};
  Rows<const std::uint8_t> b = {};
  Rows<std::uint8_t> out = {};
};

/// The first pixels of the first output row of a depthwise convolution of bytes: the pads say where
/// those lie. Each is `(sum * encoding.scale * scales[channel] + bias[channel]) * factor`.
struct ByteDepthwise {
  /// The columns of the input, with its padding, that four pixels or more read.
  int64_t columns() const {
    return (((pixels < 4 ? 4 : pixels) - 1) * x.stride) + ((x.kernel - 1) * x.dilation) + 1;
  }

  Picture<const std::uint8_t> input;
  Slide y;
  Slide x;
  int64_t pixels;
  Encoding encoding;

  /// Lanes of integers, in rows that are padded to whole vectors, like the scales and the bias.
  /// The first has each channel's sum of weights. The others are [layer][x][channel], where a lane
  /// has the weights of a layer of the window's rows: two as int16, or four as int8.
  Source weights;
  const float* scales;
  const float* bias;
  float factor = 1;

  float* scratch;  ///< For [layer][column][channel], and four vectors more.

  /// How many rows of the input go there first, or 0 if they are there already. Rows beyond the
  /// window fill up its last layer, and serve later output rows by way of shifted weights.
  int64_t fresh_rows;

  /// A row per pixel. If this is null they become bytes, which takes at least four pixels and a
  /// vector of channels.
  Sink floats;
  Levels levels;
  Rows<std::uint8_t> bytes;
};

/// The routines for one instruction set. Each computes an element the same way wherever it lies in
/// a row, so results do not depend on how work is cut.
struct Routines {
  std::string_view name;
  int64_t lanes;

  // Each of these families has its own header, so that a change to one rebuilds little.
  const AttentionRoutines& attention;
  const ElementwiseRoutines& elementwise;
  const MoveRoutines& moves;
  const ReductionRoutines& reductions;
  const SelectionRoutines& selection;
  const WindowRoutines& windows;
  const WinogradRoutines& winograd;

  /// By format. That of Format::Bytes is null without dot products.
  std::array<Scheme, 5> schemes;
  const Scheme& scheme(Format format) const { return schemes[static_cast<std::size_t>(format)]; }
  bool has_dot_products() const { return scheme(Format::Bytes).multiply != nullptr; }

  /// Whether products of Format::Shorts are about twice as fast as those of floats.
  bool has_fast_shorts;
  ShortRoutines shorts;
  StripRoutines strips;

  void (*multiply_unpacked)(const UnpackedProduct& product);

  /// Rounds halves to even and saturates. NaN gives the zero point.
  void (*quantize)(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                   Rows<std::uint8_t> out);

  void (*dequantize)(int64_t length, const std::uint8_t* in, const Encoding& encoding, float* out);

  /// `in` has `rows` by `columns`.
  void (*transpose_bytes)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                          Rows<std::uint8_t> out);

  /// The range of zero and of all that is not NaN.
  Range (*range)(int64_t length, const float* in);

  /// `out = table[in]`, for a table of 256 bytes. `out` may be `in`.
  void (*look_up)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                  const std::uint8_t* table, Rows<std::uint8_t> out);

  void (*combine_bytes)(const ByteArithmetic& arithmetic);

  /// The largest of `taps` bytes that lie `tap_stride` apart, or the lowest byte if there are none.
  void (*largest_bytes)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in, int64_t taps,
                        int64_t tap_stride, std::uint8_t flip, Rows<std::uint8_t> out);

  /// Adds each column's `byte ^ flip`, of at most 256 rows, to `sums`.
  void (*sum_bytes)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in, std::uint8_t flip,
                    double* sums);

  /// With layers of two rows, and of four. The latter is null without dot products of bytes.
  void (*depthwise_pairs)(const ByteDepthwise& depthwise);
  void (*depthwise_quads)(const ByteDepthwise& depthwise);
};

/// The routines of each instruction set that this processor has, the best last.
std::vector<Routines> supported_routines();

}  // namespace ferrule::cpu::simd
