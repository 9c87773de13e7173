#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include "ops/elements.h"

// The loops that plain kernels share. `T` is a wide type.
namespace ferrule::ops {

/// How many elements are widened at a time: few enough to stay in the first cache.
inline constexpr int64_t kChunk = 256;

inline double dot(const double* a, std::span<const double> b) {
  // Four sums, so that each addition need not wait for the one before.
  std::array<double, 4> sums{};
  std::size_t i = 0;
  for (; i + 4 <= b.size(); i += 4) {
    sums[0] += a[i] * b[i];
    sums[1] += a[i + 1] * b[i + 1];
    sums[2] += a[i + 2] * b[i + 2];
    sums[3] += a[i + 3] * b[i + 3];
  }
  for (; i < b.size(); ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// `y = function(x)` for each element.
template <class T, class Function>
void map(const Tensor& x, Tensor& y, const Function& function) {
  std::array<T, kChunk> buffer;
  for (int64_t done = 0; done < std::ssize(x); done += kChunk) {
    const std::span<T> values(buffer.data(), std::min(kChunk, std::ssize(x) - done));
    load<T>(x, values, done);
    for (T& value : values) value = static_cast<T>(function(value));
    store<T>(values, y, done);
  }
}

/// Replaces each element of its first argument with a function of it and the second's.
template <class T>
using Combine = std::function<void(std::span<T>, std::span<const T>)>;

template <class T>
void zip_chunks(const Tensor& a, const Tensor& b, Tensor& y, const Combine<T>& combine);

/// `y = function(a, b)` for each element, where a and b broadcast to y. y may be a.
template <class T, class Function>
void zip(const Tensor& a, const Tensor& b, Tensor& y, const Function& function) {
  zip_chunks<T>(a, b, y, [&](std::span<T> left, std::span<const T> right) {
    for (std::size_t i = 0; i < left.size(); ++i)
      left[i] = static_cast<T>(function(left[i], right[i]));
  });
}

/// A dense tensor seen as [outer, length, inner]. A lane runs along the middle axis.
struct Lanes {
  /// The middle axis stands for those of `shape` from `first` up to `last`.
  Lanes(std::span<const int64_t> shape, std::size_t first, std::size_t last)
      : outer(element_count(shape.first(first))),
        length(element_count(shape.subspan(first, last - first))),
        inner(element_count(shape.subspan(last))) {}
  Lanes(std::span<const int64_t> shape, std::size_t axis) : Lanes(shape, axis, axis + 1) {}

  /// Calls `visit(start, result_start)` for each lane: where it starts here, and in a tensor whose
  /// lanes have `result_length`. Its elements are `inner` apart in both.
  template <class Visit>
  void for_each(int64_t result_length, const Visit& visit) const {
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t i = 0; i < inner; ++i)
        visit((o * length * inner) + i, (o * result_length * inner) + i);
    }
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace ferrule::ops
