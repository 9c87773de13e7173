#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/workers.h"
#include "ops/loops.h"

// Loops like those of loops.h, shared out among workers. `work` is that of one element.
namespace ferrule::ops {

/// Calls `visit(start, count)` for chunks of at most kChunk that cover `size` elements. They are
/// the same for any workers.
template <class Visit>
void share_chunks(const Workers& workers, int64_t size, int64_t work, const Visit& visit) {
  workers.share(ceil_divide(size, kChunk), kChunk * work, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin * kChunk; start < end * kChunk; start += kChunk)
      visit(start, std::min(kChunk, size - start));
  });
}

/// Fills y with what `change(values, start)` makes of each chunk of x.
template <class T, class Change>
void transform_chunks(const Workers& workers, const Tensor& x, Tensor& y, int64_t work,
                      const Change& change) {
  share_chunks(workers, std::ssize(x), work, [&](int64_t start, int64_t count) {
    std::array<T, kChunk> buffer;
    const std::span<T> values(buffer.data(), count);
    load<T>(x, values, start);
    change(values, start);
    store<T>(values, y, start);
  });
}

/// Fills each lane of y, of `result_length`, with what `change(lane, result)` makes of that of x.
template <class T, class Change>
void map_lanes(const Workers& workers, const Lanes& lanes, const Tensor& x, int64_t result_length,
               Tensor& y, int64_t work, const Change& change) {
  workers.share(lanes.outer * lanes.inner, lanes.length * work, [&](int64_t begin, int64_t end) {
    std::vector<T> lane(lanes.length);
    std::vector<T> result(result_length);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t outer = index / lanes.inner * lanes.inner;
      load<T>(x, lane, (outer * lanes.length) + (index - outer), lanes.inner);
      change(std::span<const T>(lane), std::span(result));
      store<T>(result, y, (outer * result_length) + (index - outer), lanes.inner);
    }
  });
}

/// The same, for a `change(lane)` in place.
template <class T, class Change>
void transform_lanes(const Workers& workers, const Lanes& lanes, const Tensor& x, Tensor& y,
                     int64_t work, const Change& change) {
  map_lanes<T>(workers, lanes, x, lanes.length, y, work,
               [&](std::span<const T> lane, std::span<T> result) {
                 std::copy(lane.begin(), lane.end(), result.begin());
                 change(result);
               });
}

}  // namespace ferrule::ops
