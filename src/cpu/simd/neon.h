#pragma once

#include <algorithm>

#include "cpu/simd/prefetch.h"
#include "cpu/simd/vector-inl.h"

// The inner loops of products on 64-bit Arm, which multiplies a vector by one lane of another. So
// one load of the left operand serves four steps of the depth, or four rows. Every sum still takes
// its terms in the order of the depth, and so has the same bits in any tile.
HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

/// `sum += left[kLane] * right`. Given the intrinsic, GCC spreads each lane over a register of its
/// own and moves the loads ahead, and then spills the sums.
template <int kLane>
HWY_INLINE void add_by_lane(Vector& sum, Vector left, Vector right) {
  asm volatile("fmla %0.4s, %1.4s, %2.s[%3]"
               : "+w"(sum.raw)
               : "w"(right.raw), "w"(left.raw), "i"(kLane));
}

/// For a lane that is known once the caller's loops are unrolled.
HWY_INLINE void add_by_lane(Vector& sum, Vector left, int lane, Vector right) {
  if (lane == 0) add_by_lane<0>(sum, left, right);
  if (lane == 1) add_by_lane<1>(sum, left, right);
  if (lane == 2) add_by_lane<2>(sum, left, right);
  if (lane == 3) add_by_lane<3>(sum, left, right);
}

/// Adds the products of the next four floats of each row, and moves the rows and weights past them.
template <int kRows, int kVectors>
HWY_INLINE void add_four_steps(const float* (&rows)[kRows], const float*& weights,
                               Vector (&sums)[kRows][kVectors]) {
  Vector left[kRows];
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    left[r] = load(rows[r]);
    advance(rows[r], 4);
  }
  Vector next = load(weights);
  FERRULE_UNROLL
  for (int i = 0; i < 4 * kVectors; ++i) {
    const Vector right = next;
    if (i + 1 < 4 * kVectors) next = load(weights + ((i + 1) * kLanes));
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r)
      add_by_lane(sums[r][i % kVectors], left[r], i / kVectors, right);
  }
  weights += 4 * kLanes * kVectors;
}

/// Adds the products of one column whose floats are consecutive, and moves the weights past them.
template <int kRows, int kVectors>
HWY_INLINE void add_column(const float* column, const float*& weights,
                           Vector (&sums)[kRows][kVectors]) {
  static_assert(kRows >= 4);
  Vector right[kVectors];
  FERRULE_UNROLL
  for (int v = 0; v < kVectors; ++v) right[v] = load(weights + (v * kLanes));
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const int first = std::min(r / 4 * 4, kRows - 4);  // The last four may overlap those before.
    const Vector left = load(column + first);
    FERRULE_UNROLL
    for (int v = 0; v < kVectors; ++v) add_by_lane(sums[r][v], left, r - first, right[v]);
  }
  weights += kVectors * kLanes;
}

/// `sums += left weights`. Meanwhile it fetches `ahead` bytes a step, from `upcoming` on.
template <int kRows, int kVectors>
HWY_INLINE void add_products_by_lane(Left left, int64_t depth, const float* weights,
                                     const char* upcoming, int64_t ahead,
                                     Vector (&sums)[kRows][kVectors]) {
  if constexpr (kRows >= 4) {
    if (left.row_stride == 1) {
      for (; depth > 0; --depth, upcoming += ahead, advance(left.data, left.column_stride)) {
        prefetch_far(upcoming);
        add_column(left.data, weights, sums);
      }
      return;
    }
  }
  const float* rows[kRows];
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = left.data + (r * left.row_stride);
  if (left.column_stride == 1) {
    for (; depth >= 4; depth -= 4, upcoming += 4 * ahead) {
      prefetch_far(upcoming);
      prefetch_far(upcoming + (2 * ahead));
      add_four_steps(rows, weights, sums);
    }
  }
  for (int64_t k = 0; depth > 0; --depth, k += left.column_stride, weights += kVectors * kLanes) {
    Vector right[kVectors];
    FERRULE_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load(weights + (v * kLanes));
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector factor = splat(rows[r][k]);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) add_by_lane<0>(sums[r][v], factor, right[v]);
    }
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
