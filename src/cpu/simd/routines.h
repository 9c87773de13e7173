#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cpu/simd/scheme.h"

// The vectorised loops. They see only pointers and sizes, all counted in floats; they neither
// allocate nor throw, and they touch no memory beyond what those describe.
namespace ferrule::cpu::simd {

/// One picture. Its channels are consecutive unless a routine says otherwise.
template <class T>
struct Picture {
  T* data;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t row_stride;
  int64_t pixel_stride;
  int64_t channel_stride = 1;

  T* at(int64_t y, int64_t x) const { return data + (y * row_stride) + (x * pixel_stride); }
};

/// Tap `k` of output `o` reads the input at `o * stride - pad + k * dilation`.
struct Slide {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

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
  Finish finish;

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
  Finish finish;
};

/// Some of the square tiles that cover a convolution's output, counted row by row.
struct Tiles {
  int64_t first;
  int64_t count;
  int64_t per_row;
};

/// Transformed tiles: [plane][tile][channels rounded up to whole vectors], aligned.
struct Spectra {
  float* data;
  int64_t plane_stride;
  int64_t tile_stride;
};

/// Winograd's transforms mix all the inputs of a tile, so every output gets the rounding error of
/// the largest. A tile is spoiled if that is not finite, or dwarfs all the inputs of some window.
/// An input's size is its magnitude times its channel's gain.
struct TileCheck {
  /// Each channel's largest weight, for finding the largest input. Padded to whole vectors.
  const float* gains;

  /// The same, but less where some filter hardly reads the channel, for an input of a window.
  const float* sure_gains;

  int64_t output_height;
  bool* is_spoiled;  ///< Gets a flag for each tile.
};

/// A way to compute a tile of a 3×3 convolution with fewer multiplications: transform the input,
/// multiply each plane by transformed weights, and transform back.
struct Winograd {
  int stride;
  int outputs;  ///< A tile's side.
  int inputs;   ///< The side of what it reads, and of its planes.
  int weights;  ///< The side of the transformed weights. Planes may share them.

  /// Along one axis, the weight that each plane takes.
  std::array<std::uint8_t, 9> weight_of;

  /// From [9][size] to [weights²][size]. `size` is whole vectors.
  void (*transform_weights)(const float* taps, int64_t size, float* out);

  void (*transform_input)(const Windows& windows, const Tiles& tiles, const Spectra& out,
                          const TileCheck& check);

  /// For one panel of channels, with its padded bias. The pixels of `out` are evenly
  /// spaced across the ends of its rows, and the residual has a row for each.
  void (*transform_output)(const Spectra& in, const Tiles& tiles, const float* bias,
                           const Finish& finish, const Picture<float>& out);
};

enum class Arithmetic : std::uint8_t { Add, Subtract, Multiply, Divide, Min, Max, PRelu };
enum class Function : std::uint8_t {
  Negate,
  Absolute,
  Floor,
  Ceil,
  Round,
  Root,
  Reciprocal,
  Cube,
  Exp,
  Log,
  Erf,
  Sin,
  Cos,
  Elu,
  Softplus,
  Mish,
};
enum class Fold : std::uint8_t { Sum, Squares, Min, Max, Mean };

/// A row whose elements are consecutive, or all the same one.
struct Run {
  const float* data;
  bool repeats;
};

struct Softmax {
  int64_t rows;
  int64_t length;
  Source in;
  Sink out;  ///< May be `in`.
  float scale = 1;
  Source mask = {};  ///< Added after scaling, unless null.
  bool zero_nans = false;
};

struct LayerNorm {
  int64_t rows;
  int64_t length;
  Source in;
  Sink out;
  Run scale;
  Run bias;
  float epsilon;
  bool centres = true;  ///< Whether the mean comes off first.
};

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

  /// By format. That of Format::Bytes is null without dot products.
  std::array<Scheme, 4> schemes;
  const Scheme& scheme(Format format) const { return schemes[static_cast<std::size_t>(format)]; }

  /// Whether products of Format::Shorts are about twice as fast as those of floats.
  bool has_fast_shorts;
  ShortRoutines shorts;

  /// `out = row right`, for a right operand that lies in rows or in columns, and is not packed.
  void (*multiply_row)(int64_t depth, int64_t columns, const float* row, Left right, float* out);

  /// F(2×2, 3×3), F(4×4, 3×3), and the latter at stride 2.
  std::array<Winograd, 3> winograd;

  /// Lays out the windows of `count` output pixels from `first` on, each in the order y, x,
  /// channel: a row per pixel, or, from an input with any strides, a column per pixel.
  void (*windows_to_rows)(const Windows& windows, int64_t first, int64_t count, Sink out);
  void (*windows_to_columns)(const Windows& windows, int64_t first, int64_t count, Sink out);

  void (*depthwise)(const Depthwise& depthwise);
  void (*narrow_conv)(const NarrowConv& conv);

  /// `out` may be `in`.
  void (*finish)(int64_t rows, int64_t columns, Source in, const Finish& finish, Sink out);
  void (*evaluate)(Function function, int64_t length, const float* in, float* out);
  void (*combine)(Arithmetic operation, int64_t length, Run a, Run b, float* out);

  void (*select)(int64_t length, const bool* condition, Run a, Run b, float* out);

  /// `in` has `rows` by `columns`.
  void (*transpose)(int64_t rows, int64_t columns, Source in, Sink out);

  /// The weighted sum of some rows, and the maximum of one or more. NaN wins a maximum.
  void (*blend)(std::span<const float* const> rows, const float* weights, int64_t length,
                float* out);
  void (*maximum)(std::span<const float* const> rows, int64_t length, float* out);

  /// The mean of `count` rows: one or more of these, and zeros. Here, as in a `Fold::Mean`, the
  /// mean of equal values is that value.
  void (*average)(std::span<const float* const> rows, int64_t count, int64_t length, float* out);

  /// The sum of some rows in float64, followed by zeros up to whole vectors.
  void (*sum_widely)(std::span<const float* const> rows, int64_t length, double* out);

  /// The fold of each row, or of each column. Neither size is 0, and NaN wins.
  void (*fold_rows)(Fold fold, int64_t rows, int64_t columns, Source in, Sink out);
  void (*fold_columns)(Fold fold, int64_t rows, int64_t columns, Source in, float* out);

  void (*softmax)(const Softmax& softmax);
  void (*log_softmax)(int64_t rows, int64_t length, Source in, Sink out);
  void (*layer_norm)(const LayerNorm& norm);

  /// Rounds halves to even and saturates. NaN gives the zero point.
  void (*quantize)(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                   Rows<std::uint8_t> out);

  void (*dequantize)(int64_t length, const std::uint8_t* in, const Encoding& encoding, float* out);

  /// `in` has `rows` by `columns`.
  void (*transpose_bytes)(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                          Rows<std::uint8_t> out);

  /// `out = in ^ flip`.
  void (*flip)(int64_t length, const std::uint8_t* in, std::uint8_t flip, std::uint8_t* out);

  /// The same from up to four planes, into a word for each pixel.
  void (*interleave)(int64_t pixels, int64_t planes, Rows<const std::uint8_t> in, std::uint8_t flip,
                     std::uint8_t* out);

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
