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

}  // namespace ferrule::cpu
