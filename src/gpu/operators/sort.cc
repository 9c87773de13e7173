#include "gpu/operators/sort.h"

#include <algorithm>

#include "gpu/operators/axes.h"

namespace ferrule::gpu {

// Apart from top_k.cc's copy, which a unity build may put in the same file.
namespace sorting {
#include "gpu/kernels/top_k.params"
}  // namespace sorting

Sorted launch_sort(const Argument& x, int64_t lanes, int64_t length, bool descending,
                   Encoder& encoder) {
  const std::size_t count = to_int(lanes * length);
  const Sorted sorted{encoder.scratch(count * sizeof(float)),
                      encoder.scratch(count * sizeof(int64_t))};
  sorting::TopKParameters p{.lanes = Axes({lanes}, {{length}, {length}, {2 * length}}).walk(),
                            .steps = {1, 1, 2},
                            .size = to_int(length),
                            .k = to_int(length),
                            .largest = descending ? 1 : 0,
                            .has_indices = 1};
  Argument entries;
  for (int64_t span = std::min(p.size, sorting::kTopKFirstSpan);; span *= sorting::kTopKMerged) {
    p.new_span = to_int(std::min(span, length));
    p.new_runs = to_int(ceil_divide(length, span));
    const bool is_last = p.new_runs == 1;
    const int64_t words = to_int(2 * lanes * p.new_runs * p.new_span);
    const Argument y = is_last ? sorted.values : encoder.scratch(words * sizeof(uint));
    const int64_t groups = p.runs == 0 ? ceil_divide(lanes * p.new_runs, kWalkThreads / span)
                                       : ceil_divide(lanes * p.runs * p.span, kWalkThreads);
    encoder.launch(p.runs == 0 ? "top_k_sort" : "top_k_merge", {x, entries},
                   {y, is_last ? sorted.positions : Argument{}}, p, flat_groups(groups));
    if (is_last) return sorted;
    entries = y;
    p.runs = p.new_runs;
    p.span = p.new_span;
  }
}

}  // namespace ferrule::gpu
