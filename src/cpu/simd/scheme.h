#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/simd/operands.h"

// Matrix products in any number format. Both operands are made of 32-bit words, each of which holds
// one, two or four steps of the depth. So layouts, tiles and blocks are the same for all formats,
// and words are typed and counted as floats.
namespace ferrule::cpu::simd {

enum class Format : std::uint8_t {
  Floats,

  /// Two int16. Each row of the left operand and each column of a panel is followed by one more
  /// word, the float that scales it. Their Euclidean norms keep every sum within 32 bits.
  Shorts,

  /// Four bytes: unsigned on the left, and signed in a panel. Each column of a panel is followed by
  /// the sum of its weights less their zero point, and by that zero point. Sums are exact, and wrap
  /// around at 32 bits.
  Bytes,

  /// The same, but with two bytes less their zero points as int16. It is for processors without dot
  /// products, whose instructions for bytes saturate.
  WideBytes,

  /// Four bytes: signed on the left, and unsigned in a panel. Each kBlockDepth of them are followed
  /// by two floats: their scale, and then minus their sum on the left or their zero point in a
  /// panel. Without dot products, those of a panel are below 16.
  Blocks,
};

inline constexpr int64_t kBlockDepth = 32;

constexpr int64_t values_per_word(Format format) {
  return std::array{1, 2, 4, 2, 4}[static_cast<std::size_t>(format)];
}

/// Those that follow each column of a panel, or each block of one.
constexpr int64_t trailing_words(Format format) {
  return std::array{0, 1, 2, 2, 2}[static_cast<std::size_t>(format)];
}

/// An operand of a product that is read in place.
struct Left {
  const float* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Left from(int64_t row, int64_t column = 0) const {
    return {data + (row * row_stride) + (column * column_stride), row_stride, column_stride};
  }
  Left transposed() const { return {data, column_stride, row_stride}; }
};

/// Memory that will be read soon, to be fetched into the cache during the arithmetic. It is only
/// ever prefetched, so it may overhang its buffer.
struct Upcoming {
  const float* data = nullptr;
  int64_t size = 0;
};

/// What a product of quantised operands needs besides.
struct Quantization {
  /// Whether the result is the bits of the sums themselves, as int32. Shorts can give those too.
  bool gives_sums = false;

  std::int32_t zero = 0;  ///< Comes off each value on the left.

  /// What `sum_rows` gives, for a panel that has zero points. Otherwise null.
  const std::int32_t* row_sums = nullptr;

  /// A sum stands for itself times `scale * scales[column]`. The list is padded like the panel.
  float scale = 1;
  const float* scales = nullptr;

  /// Unless this is null, results are encoded and go here, through the table if there is one.
  Rows<std::uint8_t> out = {};
  Encoding encoding = {};
  const std::uint8_t* table = nullptr;

  /// If these stand for the epilogue and the encoding, results become bytes in registers.
  std::optional<Levels> levels = {};
};

/// `out = epilogue(start + left panel)`.
struct Product {
  int64_t rows;
  int64_t depth;    ///< In words, and at least 1.
  int64_t columns;  ///< Those of one panel.
  Left left;
  const float* panel;  ///< [depth][columns rounded up to whole vectors], aligned.
  Sink out;

  /// The start is what `out` holds, or else the bias, padded like a row of the panel, or else 0.
  /// Bytes do not accumulate, and have a bias unless they give sums.
  bool accumulate = false;
  const float* bias = nullptr;
  Epilogue epilogue = {};

  std::span<const Upcoming> upcoming = {};
  const Quantization* quantization = nullptr;  ///< Bytes need one.
};

/// `out = left right`, for a right operand that lies in rows or in columns, and is not packed.
struct UnpackedProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Source left;
  Left right;
  Sink out;
};

inline constexpr int64_t kPanelsAtOnce = 4;

/// Repeats a product of whole vectors, with no start, epilogue or upcoming memory, over planes.
struct Planes {
  struct Plane {
    std::uint8_t data;   ///< Which plane of `left` and `out`.
    std::uint8_t panel;  ///< Which of the panels, which follow one another.
  };
  std::span<const Plane> order;  ///< By panel.
  int64_t left_stride;
  int64_t out_stride;
  const float* next_panel;  ///< The one that follows the last of these.
};

/// How one instruction set multiplies one format.
struct Scheme {
  int64_t panel_vectors;  ///< The width of its widest tile.

  void (*multiply)(const Product& product);

  /// Not for bytes.
  void (*multiply_planes)(const Product& product, const Planes& planes);

  /// A product of one row, with no ragged edge, `accumulate` or upcoming memory, for kPanelsAtOnce
  /// panels that follow one another. Memory serves several streams faster than one. For floats.
  void (*multiply_panels)(const Product& product);

  /// For Format::Bytes: the sum of each row, as its tiles take it. `out` is padded to whole
  /// vectors.
  void (*sum_rows)(int64_t rows, int64_t depth, Left left, std::int32_t* out);
};

/// The most values in a row or a column of Format::Shorts.
inline constexpr int64_t kMostShorts = 16384;

/// Of the magnitudes of finite weights. A count leaves out zeros.
enum class Measure : std::uint8_t { Count, Sum, Max };

/// Conversions to Format::Shorts, and the measures that gains are chosen by.
struct ShortRoutines {
  /// Encodes rows for the left operand, each value times the gain of its column. A row that is not
  /// finite gets a scale of NaN. The gains are padded to whole vectors. Each row of `out` may be
  /// written up to a vector past its scale, but never after a later row.
  void (*encode_rows)(int64_t rows, int64_t depth, Source in, const float* gains, Sink out);

  /// The same for columns, of the left operand transposed or of a panel. It writes whole vectors.
  void (*encode_columns)(int64_t depth, int64_t columns, Source in, const float* gains,
                         bool is_panel, Sink out);

  /// By Measure. The first join each row's to what `out` holds, with a factor for each column. The
  /// second give each column's, with a factor for each row.
  using Measurer = void (*)(int64_t depth, int64_t width, const float* panel, const float* factors,
                            float* out);
  std::array<Measurer, 3> measure_rows;
  std::array<Measurer, 3> measure_columns;

  /// Turns bytes less their zero point into words, along rows or down columns, with no scales.
  /// The second writes whole vectors.
  void (*widen_rows)(int64_t rows, int64_t depth, Rows<const std::uint8_t> in,
                     const Encoding& encoding, Sink out);
  void (*widen_columns)(int64_t depth, int64_t columns, Rows<const std::uint8_t> in,
                        const Encoding& encoding, Sink out);
};

}  // namespace ferrule::cpu::simd
