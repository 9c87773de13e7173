#pragma once

#include <algorithm>

#include "base/row_walk.h"
#include "cpu/simd/prefetch.h"
#include "cpu/stream.h"

namespace ferrule::cpu {

/// A walk in memory order, unless its rows would be no longer than `short_row`, and so not repay
/// their setting up: then they go along an axis that is much longer, if there is one.
RowWalk long_rows(const std::vector<Strided>& operands, int64_t short_row = 4);

/// Spreads a walk over the threads. Calls `visit(offsets, count)` for runs of consecutive positions
/// within a row, each position being so much work.
template <class Visit>
void for_each_run(Stream& stream, const RowWalk& walk, int64_t work_each, const Visit& visit) {
  const int64_t length = walk.length();
  stream.for_stretches(walk.rows() * length, work_each, [&](int64_t begin, int64_t end) {
    int64_t start = begin % length;
    walk.for_each(begin / length, ceil_divide(end, length), [&](RowWalk::Offsets row) {
      const int64_t count = std::min(length - start, end - begin);
      begin += count;
      if (start == 0) {
        visit(row, count);
        return;
      }
      auto offsets = row;
      for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] += start * walk.step(i);
      start = 0;
      visit(offsets, count);
    });
  });
}

/// Where row `index` of a walk starts.
inline std::array<int64_t, RowWalk::kMaxOperands> row_offsets(const RowWalk& walk, int64_t index) {
  std::array<int64_t, RowWalk::kMaxOperands> result{};
  walk.for_each(index, index + 1, [&](RowWalk::Offsets offsets) { result = offsets; });
  return result;
}

/// Where position `index` of a walk lies, counting along its rows.
inline std::array<int64_t, RowWalk::kMaxOperands> position_offsets(const RowWalk& walk,
                                                                   int64_t index) {
  auto offsets = row_offsets(walk, index / walk.length());
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] += (index % walk.length()) * walk.step(i);
  }
  return offsets;
}

/// The processor does not foresee rows of up to so many floats that lie far apart, as the heads of
/// an attention do.
inline constexpr int64_t kShortRow = 256;

/// Starts to fetch a short row, or the start of a longer one.
inline void fetch_row(const float* row, int64_t length) {
  constexpr int64_t kLine = simd::kLineBytes / sizeof(float);
  for (int64_t i = 0; i < std::min(length, kShortRow); i += kLine) simd::prefetch_far(row + i);
}

/// Copies short rows, and fetches those that come a little later.
void copy_short_rows(int64_t rows, int64_t length, simd::Source from, simd::Sink to);

}  // namespace ferrule::cpu
