#include "cpu/rows.h"

namespace ferrule::cpu {

RowWalk long_rows(const std::vector<Strided>& operands, int64_t short_row) {
  RowWalk walk(operands);
  if (walk.length() > short_row || walk.rows() <= 1) return walk;
  AxisOrder order = operands.front().order();
  const Shape& shape = operands.front().shape;
  const auto longest = std::ranges::max_element(order, {}, [&](auto axis) { return shape[axis]; });
  if (shape[*longest] < 4 * walk.length()) return walk;
  std::rotate(longest, longest + 1, order.end());
  return {operands, order};
}

void copy_short_rows(int64_t rows, int64_t length, simd::Source from, simd::Sink to) {
  constexpr int64_t kAhead = 8;
  for (int64_t row = 0; row < rows; ++row) {
    if (row + kAhead < rows) fetch_row(from[row + kAhead], length);
    std::copy_n(from[row], length, to[row]);
  }
}

}  // namespace ferrule::cpu
