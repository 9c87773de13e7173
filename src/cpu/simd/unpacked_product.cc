// Products of a few rows with a matrix that is read once, where it lies.
#include <algorithm>
#include <cstdlib>

#include "cpu/simd/prefetch.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/unpacked_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// So many rows share each load of so many vectors or columns.
constexpr int kSharingRows = 3;
constexpr int kTogether = 4;

/// Memory serves several streams faster than one, so the matrix is read from so many places at
/// once.
constexpr int kStreams = kTogether;

/// A stream may be a few pages long, which is too short for the processor's own prefetching.
HWY_INLINE Vector load_from_stream(const float* at, int64_t lanes) {
  constexpr int64_t kAhead = 512;
  prefetch(at + kAhead);
  return load(at, lanes);
}

/// The steps of a depth that lie from `begin` up to `end` within each of its streams.
struct Stripes {
  int64_t begin;
  int64_t end;
  int64_t apart;
  int64_t depth;
};

/// Each sum is a vector's lane, and so many vectors are summed side by side. They go on from `out`.
template <int kRows, int kVectors>
HWY_INLINE void blend_rows(Stripes steps, int64_t last_lanes, Source left, Source right, Sink out) {
  Vector sums[kRows][kVectors];
  const auto lanes = [&](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
  FERRULE_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int v = i % kVectors;
    sums[i / kVectors][v] = load(out[i / kVectors] + (v * kLanes), lanes(v));
  }
  for (int64_t first = steps.begin; first < steps.end; ++first) {
    for (int64_t k = first; k < steps.depth; k += steps.apart) {
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector values = load_from_stream(right[k] + (v * kLanes), lanes(v));
        FERRULE_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r][v] = fused(left[r][k], values, sums[r][v]);
      }
    }
  }
  FERRULE_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int v = i % kVectors;
    store(sums[i / kVectors][v], out[i / kVectors] + (v * kLanes), lanes(v));
  }
}

/// Adds up a vector's blocks of four lanes.
template <class Tag>
HWY_INLINE hn::Vec128<float> sums_of_blocks(Tag tag, hn::Vec<Tag> x) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    return x;
  } else {
    const hn::Half<Tag> half;
    return sums_of_blocks(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

/// Of one column from each stream. The last column stands in for those that are missing.
template <int kRows>
HWY_INLINE void dot_columns(int64_t depth, int64_t first, int64_t apart, int64_t columns,
                            Source left, Source right, Sink out) {
  int64_t chosen[kTogether];
  Vector sums[kRows][kTogether];
  FERRULE_UNROLL
  for (int c = 0; c < kTogether; ++c) chosen[c] = std::min(first + (c * apart), columns - 1);
  FERRULE_UNROLL
  for (int i = 0; i < kRows * kTogether; ++i) sums[i / kTogether][i % kTogether] = zeros();
  for_vectors(depth, [&](int64_t k, int64_t n) HWY_ATTR {
    Vector factors[kRows];
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) factors[r] = load(left[r] + k, n);
    FERRULE_UNROLL
    for (int c = 0; c < kTogether; ++c) {
      const Vector values = load_from_stream(right[chosen[c]] + k, n);
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][c] = fused(factors[r], values, sums[r][c]);
    }
  });
  const auto pairs = [](Vector a, Vector b) HWY_ATTR { return hn::PairwiseAdd128(Floats(), a, b); };
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vector blocks = pairs(pairs(sums[r][0], sums[r][1]), pairs(sums[r][2], sums[r][3]));
    const auto totals = sums_of_blocks(Floats(), blocks);
    FERRULE_UNROLL
    for (int c = 0; c < kTogether; ++c) out[r][chosen[c]] = hn::ExtractLane(totals, c);
  }
}

template <int kRows>
HWY_FLATTEN void multiply_sharing(int64_t depth, int64_t columns, Source left, Left right,
                                  Sink out) {
  if (right.row_stride == 1) {
    const int64_t apart = (columns + kTogether - 1) / kTogether;
    for (int64_t c = 0; c < apart; ++c)
      dot_columns<kRows>(depth, c, apart, columns, left, {right.data, right.column_stride}, out);
    return;
  }
  // A few rows of each stream go through all the columns, so that the streams only move forward.
  constexpr int64_t kWidth = kTogether * kLanes;
  // Rows that lie far apart are streams themselves. This sets the order of the sums, so it must not
  // depend on the columns, which are one thread's share.
  const bool is_wide = std::abs(right.row_stride) > 4 * kWidth;
  const int64_t apart = is_wide ? depth : (depth + kStreams - 1) / kStreams;
  const int64_t band = columns <= kWidth ? apart : (is_wide ? 8 : 4);
  const Source in{right.data, right.row_stride};
  for (int r = 0; r < kRows; ++r) std::fill_n(out[r], columns, 0.0F);
  for (int64_t k = 0; k < apart; k += band) {
    const Stripes steps{k, std::min(k + band, apart), apart, depth};
    int64_t c = 0;
    for (; c + kWidth <= columns; c += kWidth)
      blend_rows<kRows, kTogether>(steps, kLanes, left, in.from(0, c), out.from(0, c));
    for (; c < columns; c += kLanes)
      blend_rows<kRows, 1>(steps, columns - c, left, in.from(0, c), out.from(0, c));
  }
}

}  // namespace

void multiply_unpacked(const UnpackedProduct& product) {
  const auto [rows, depth, columns, left, right, out] = product;
  for (int64_t r = 0; r < rows; r += kSharingRows) {
    const int64_t count = std::min<int64_t>(rows - r, kSharingRows);
    (count == 1   ? multiply_sharing<1>
     : count == 2 ? multiply_sharing<2>
                  : multiply_sharing<3>)(depth, columns, left.from(r), right, out.from(r));
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
