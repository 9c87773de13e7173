#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/limits.h"
#include "base/strided.h"

namespace ferrule {

/// Visits several arrangements of one shape together, a row at a time. It follows the memory order
/// of the first, and merges axes wherever all allow it, so that rows are as long as can be.
class RowWalk {
 public:
  static constexpr std::size_t kMaxOperands = 8;

  /// Where the row starts in each operand, in elements.
  using Offsets = const std::array<int64_t, kMaxOperands>&;

  explicit RowWalk(const std::vector<Strided>& operands)
      : RowWalk(operands, operands.front().order()) {}

  /// In another order.
  RowWalk(const std::vector<Strided>& operands, const AxisOrder& order);

  /// Over a single position.
  static RowWalk of_one(Offsets offsets);

  int64_t rows() const { return rows_; }
  int64_t length() const { return axes_.front().size; }

  /// The distance between a row's elements in an operand.
  int64_t step(std::size_t operand) const { return axes_.front().strides[operand]; }

  /// A walk over the first element of each row.
  RowWalk row_starts() const;

  /// Calls `visit(offsets)` for the rows from `begin` up to `end`.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    if (begin >= end) return;
    Position position = seek(begin);
    for (int64_t row = begin; row < end; ++row) {
      visit(static_cast<Offsets>(position.offsets));
      advance(position);
    }
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each(0, rows_, visit);
  }

 private:
  struct Axis {
    int64_t size;
    std::array<int64_t, kMaxOperands> strides;
  };
  struct Position {
    std::array<int64_t, kMaxOperands> offsets;
    std::array<int64_t, kMaxRank> index;
  };

  RowWalk() = default;

  Position seek(int64_t row) const;
  void advance(Position& position) const;

  std::vector<Axis> axes_;  // The innermost first; never empty.
  std::array<int64_t, kMaxOperands> origins_{};
  int64_t rows_ = 1;
};

}  // namespace ferrule
