#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "cpu/stream.h"

// Matrix products, cut to fit the registers, the caches and the threads.
namespace ferrule::cpu {

/// So many rows are a whole number of register tiles, of any width.
inline constexpr int64_t kWholeTiles = 24;

/// Weights of up to so many floats stay in a core's own cache while the data streams past.
inline constexpr int64_t kCachedWeights = 160'000;

/// An odd number of cache lines of at least `floats`. As a stride, it spreads rows over the
/// cache's sets.
constexpr int64_t skewed(int64_t floats) { return round_up(floats, 16) | 16; }

/// How a matrix's columns are cut into panels, each as wide as a tile of registers.
class Panels {
 public:
  Panels(const simd::Routines& simd, int64_t columns);

  int64_t count() const { return count_; }
  int64_t columns() const { return columns_; }

  /// A panel's first column. That of the one past the last is the padded width of the matrix.
  int64_t begin(int64_t panel) const {
    return ((panel * vectors_each_) + std::min(panel, wider_count_)) * lanes_;
  }
  int64_t padded_width(int64_t panel) const { return begin(panel + 1) - begin(panel); }
  int64_t width(int64_t panel) const { return std::min(begin(panel + 1), columns_) - begin(panel); }
  int64_t padded_columns() const { return begin(count_); }

 private:
  int64_t lanes_;
  int64_t columns_;
  int64_t count_;
  int64_t vectors_each_;
  int64_t wider_count_;
};

/// The right operand of a product: each panel as [depth][padded width], one after the other.
struct PackedMatrix {
  Panels panels;
  int64_t depth;
  float* data = nullptr;
  const float* bias = nullptr;  ///< Padded, or null.

  int64_t size() const { return depth * panels.padded_columns(); }
  float* panel(int64_t index) const { return data + (panels.begin(index) * depth); }
};

/// Aligned floats that a kernel owns.
class Floats {
 public:
  explicit Floats(int64_t count);

  /// `values`, or zeros if that is null, followed by zeros up to `padded_count`.
  static Floats padded(const float* values, int64_t count, int64_t padded_count);

  /// A constant in one form, read-only. `pack(floats)` writes every float of it, unless another
  /// node or an earlier load has had that done. Only `pack` may read the constant's elements.
  static Floats shared(runtime::PackedWeights& packed, const Value* constant, std::string form,
                       int64_t count, const std::function<void(float*)>& pack);

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

 private:
  explicit Floats(std::shared_ptr<std::byte> memory) : memory_(std::move(memory)) {}

  std::shared_ptr<std::byte> memory_;
};

/// Copies `depth` rows of `width` from a matrix with any strides, and pads each with zeros up to
/// `padded_width`.
void pack_rows(const simd::Routines& simd, simd::Left source, int64_t depth, int64_t width,
               int64_t padded_width, simd::Sink out);

/// Fills one panel from the whole matrix.
void pack_panel(const simd::Routines& simd, simd::Left source, const PackedMatrix& matrix,
                int64_t panel);

inline constexpr std::size_t kMaxUpcoming = 4;

/// `out = finish(left right + bias)` for some of the panels. `out` and the residual start at the
/// matrix's first column. Up to kMaxUpcoming stretches of input are fetched meanwhile.
void multiply(const simd::Routines& simd, int64_t rows, simd::Left left, const PackedMatrix& right,
              Stretch panels, const simd::Finish& finish, simd::Sink out,
              std::span<const simd::Upcoming> upcoming = {});

/// Whether so few rows are better taken through `multiply_row` than through a packed copy of
/// `right`.
inline bool is_unpacked_faster(int64_t rows, simd::Left right) {
  return rows <= 2 && (right.row_stride == 1 || right.column_stride == 1);
}

/// A product's work as tasks: blocks of rows, times groups of panels.
struct Blocking {
  /// For `repeats` products of this size. A block has at most `most_rows`. Rows are cut finer than
  /// that only if the panels cannot keep all threads busy, or are the smaller operand.
  Blocking(const Stream& stream, int64_t repeats, int64_t rows, int64_t most_rows,
           const PackedMatrix& right);

  struct Task {
    int64_t repeat;
    Stretch rows;
    Stretch panels;
  };

  int64_t tasks() const { return repeats * blocks * groups; }
  int64_t block_rows() const { return ceil_divide(rows, blocks); }
  Task task(int64_t index) const {
    return {index / (blocks * groups),
            {rows, blocks, index / groups % blocks},
            {panels, groups, index % groups}};
  }

  int64_t repeats;
  int64_t rows;
  int64_t panels;
  int64_t blocks;
  int64_t groups = 1;
};

/// The most rows of a left operand to take through the panels together, for it to stay in the
/// cache.
int64_t rows_in_cache(int64_t depth);

/// The same where the weights stay in the cache, and each block is fetched during the one before.
int64_t rows_in_stream(int64_t floats_per_row);

}  // namespace ferrule::cpu
