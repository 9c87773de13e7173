#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/fact.h"
#include "ops/rules.h"

namespace ferrule::ops {

/// The axes in an optional input that may list one twice, in rising order. None if they are open.
inline std::optional<std::vector<std::size_t>> distinct_axes(const Fact* list, std::size_t rank) {
  std::vector<std::size_t> axes;
  if (list == nullptr || (list->shape && product(list->dims()) == 0)) return axes;
  if (list->shape && list->rank() > 1) expect_rank(list, 1, "axes");
  const std::optional<std::vector<int64_t>> listed = list->integers();
  if (!listed) return std::nullopt;
  for (const int64_t axis : *listed) axes.push_back(resolve_axis(axis, rank));
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return axes;
}

}  // namespace ferrule::ops
