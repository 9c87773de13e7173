#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/row_walk.h"
#include "cpu/stream.h"

namespace ferrule::cpu {

/// Cuts a walk into blocks: pieces of a long row, or several shorter rows.
class WalkBlocks {
 public:
  /// A block has up to `capacity` elements, with each of its rows counted as `pitch()`. Rows of at
  /// least `least_columns` are padded to a multiple of that, and shorter ones follow each other.
  WalkBlocks(const RowWalk& walk, std::size_t operands, int64_t capacity, int64_t least_columns)
      : length_(walk.length()), starts_(walk.row_starts()) {
    constexpr int64_t kTransposedRows = 16;
    bool is_transposed = false;
    for (std::size_t i = 0; i < operands; ++i) {
      column_strides_[i] = walk.step(i);
      is_transposed = is_transposed || (std::abs(walk.step(i)) > 1 && starts_.step(i) == 1);
    }
    const int64_t least_rows = is_transposed ? std::min(kTransposedRows, starts_.length()) : 1;
    columns_ = std::min(
        length_, std::max<int64_t>(capacity / least_rows / least_columns, 1) * least_columns);
    pitch_ = columns_ < least_columns ? columns_ : round_up(columns_, least_columns);
    rows_ = std::min(starts_.length(), capacity / pitch_);
    across_ = ceil_divide(length_, columns_);
    down_ = ceil_divide(starts_.length(), rows_);
  }

  int64_t count() const { return starts_.rows() * down_ * across_; }
  int64_t pitch() const { return pitch_; }
  int64_t row_stride(std::size_t operand) const { return starts_.step(operand); }
  int64_t column_stride(std::size_t operand) const { return column_strides_[operand]; }

  /// Calls `visit(offset_of, rows, columns)` for some of the blocks. `offset_of(operand)` says
  /// where the block starts.
  template <class Visit>
  void for_each(Stretch blocks, const Visit& visit) const {
    const int64_t per_plane = down_ * across_;
    int64_t left = blocks.size;
    int64_t row = blocks.begin / across_ % down_ * rows_;
    int64_t column = blocks.begin % across_ * columns_;
    const auto visit_plane = [&](RowWalk::Offsets origins) {
      const auto offset_of = [&](std::size_t i) {
        return origins[i] + (row * row_stride(i)) + (column * column_stride(i));
      };
      for (; row < starts_.length(); row += rows_, column = 0) {
        for (; column < length_; column += columns_) {
          if (left-- <= 0) return;
          visit(offset_of, std::min(rows_, starts_.length() - row),
                std::min(columns_, length_ - column));
        }
      }
      row = 0;
    };
    starts_.for_each(blocks.begin / per_plane, ceil_divide(blocks.end(), per_plane), visit_plane);
  }

 private:
  int64_t length_;
  RowWalk starts_;
  std::array<int64_t, RowWalk::kMaxOperands> column_strides_{};
  int64_t rows_;  ///< Of a whole block, like the columns.
  int64_t columns_;
  int64_t pitch_;
  int64_t across_;
  int64_t down_;
};

}  // namespace ferrule::cpu
