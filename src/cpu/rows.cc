#include "cpu/rows.h"

namespace ferrule::cpu {

RowWalk long_rows(const std::vector<Strided>& operands) {
  constexpr int64_t kShortRow = 4;
  RowWalk walk(operands);
  if (walk.length() > kShortRow || walk.rows() <= 1) return walk;
  AxisOrder order = operands.front().order();
  const Shape& shape = operands.front().shape;
  const auto longest = std::ranges::max_element(order, {}, [&](auto axis) { return shape[axis]; });
  if (shape[*longest] < 8 * walk.length()) return walk;
  std::rotate(longest, longest + 1, order.end());
  return {operands, order};
}

}  // namespace ferrule::cpu
