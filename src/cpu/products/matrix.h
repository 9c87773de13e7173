#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "cpu/products/packed_matrix.h"
#include "ops/products/fused.h"

// Matrix products, cut to fit the registers, the caches and the threads.
namespace ferrule::cpu {

/// An operator's epilogue, which must outlive the result, with the rows of its residual.
inline simd::Epilogue with_residual(const ops::Epilogue& epilogue, simd::Source residual = {}) {
  return {epilogue.before, residual, epilogue.after, epilogue.program.get()};
}

/// So many rows are a whole number of register tiles, of any width.
inline constexpr int64_t kWholeTiles = 24;

/// Weights of up to so many words stay in a core's own cache while the data streams past.
inline constexpr int64_t kCachedWeights = 160'000;

/// An odd number of cache lines of at least `floats`. As a stride, it spreads rows over the
/// cache's sets.
constexpr int64_t skewed(int64_t floats) { return round_up(floats, 16) | 16; }

inline constexpr std::size_t kMaxUpcoming = 4;

/// Where a product's results go, from the matrix's first column on, and what is done on the way.
struct Results {
  simd::Epilogue epilogue;
  simd::Sink out;
  std::optional<simd::Quantization> quantization = {};  ///< For a product of quantised operands.
  bool accumulates = false;  ///< Whether a product of floats starts from what `out` holds.

  Results from(int64_t row, int64_t column = 0) const {
    Results moved{epilogue.from(row, column), out.from(row, column), quantization, accumulates};
    if (quantization) moved.quantization->out = quantization->out.from(row, column);
    return moved;
  }
};

/// `epilogue(left right + bias)` for some of the panels. `left` is in the matrix's format. Up to
/// kMaxUpcoming stretches of input are fetched meanwhile.
void multiply(const simd::Routines& simd, int64_t rows, simd::Left left, const PackedMatrix& right,
              Stretch panels, const Results& results,
              std::span<const simd::Upcoming> upcoming = {});

/// A block of a left operand in scratch memory, in a matrix's format.
struct BlockLayout {
  BlockLayout(const PackedMatrix& right, int64_t rows, bool by_columns);

  int64_t size() const { return stride * lines; }
  simd::Left left(const float* block) const {
    return by_columns ? simd::Left{block, 1, stride} : simd::Left{block, stride};
  }
  simd::Sink sink(float* block, int64_t row = 0) const {
    return {block + (by_columns ? row : row * stride), stride};
  }

  bool by_columns;
  int64_t stride;
  int64_t lines;
};

/// Turns rows of floats into shorts or blocks for `right`. With `by_columns`, which is for shorts,
/// both lie transposed.
void encode(const simd::Routines& simd, int64_t rows, simd::Source in, bool by_columns,
            const PackedMatrix& right, simd::Sink out);

/// `multiply` for a matrix of floats or shorts, from rows of consecutive floats.
void multiply_floats(const simd::Routines& simd, int64_t rows, simd::Source left,
                     const PackedMatrix& right, Stretch panels, const Results& results,
                     float* scratch);
int64_t scratch_to_encode(const PackedMatrix& right, int64_t rows);

/// Whether so few rows are better taken through `multiply_unpacked` than through a packed copy of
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

/// Runs a product's tasks. `fill(task, rows, block, scratch)` writes some rows of a task's block,
/// counted from its first, and `apply(task, block, scratch)` multiplies it. A block that several
/// tasks read is filled once, by all threads.
template <class Fill, class Apply>
void for_blocks(Stream& stream, const Blocking& blocking, int64_t block_floats,
                int64_t scratch_floats, const Fill& fill, const Apply& apply) {
  if (blocking.groups == 1 || block_floats == 0) {
    stream.for_each(blocking.tasks(), checked_add(block_floats, scratch_floats),
                    [&](int64_t index, float* block) {
                      const Blocking::Task task = blocking.task(index);
                      if (block_floats > 0) {
                        fill(task, Stretch(task.rows.size, 1, 0), block, block + block_floats);
                      }
                      apply(task, block, block + block_floats);
                    });
    return;
  }
  constexpr int64_t kGrain = 16;  // So that no two parts share a vector.
  const int64_t blocks = blocking.repeats * blocking.blocks;
  const int64_t parts =
      std::min(ceil_divide(stream.threads(), blocks), ceil_divide(blocking.block_rows(), kGrain));
  float* const shared = stream.shared_scratch(checked_multiply(blocks, block_floats));
  stream.for_each(blocks * parts, scratch_floats, [&](int64_t index, float* scratch) {
    const Blocking::Task task = blocking.task(index / parts * blocking.groups);
    Stretch rows(ceil_divide(task.rows.size, kGrain), parts, index % parts);
    rows.begin *= kGrain;
    rows.size = std::min(rows.size * kGrain, task.rows.size - rows.begin);
    if (rows.size > 0) fill(task, rows, shared + (index / parts * block_floats), scratch);
  });
  stream.for_each(blocking.tasks(), scratch_floats, [&](int64_t index, float* scratch) {
    apply(blocking.task(index), shared + (index / blocking.groups * block_floats), scratch);
  });
}

/// The most rows of a left operand to take through the panels together, for it to stay in the
/// cache.
int64_t rows_in_cache(int64_t words);

/// The same where the weights stay in the cache, and each block is fetched during the one before.
int64_t rows_in_stream(int64_t floats_per_row);

}  // namespace ferrule::cpu
