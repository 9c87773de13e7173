// Products of a few rows with a matrix that is read once, where it lies.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/unpacked_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/prefetch.h"
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// So many rows share each load of so many vectors or columns.
constexpr int kSharingRows = 3;
constexpr int kTogether = 4;

/// Fetches the same place of another matrix, once for each cache line.
HWY_INLINE void fetch_beside(const float* at, int64_t distance, int64_t offset) {
  if (distance != 0 && offset % (kLineBytes / 4) == 0) prefetch_far(at + offset + distance);
}

/// Each sum is a vector's lane, and so many vectors are summed side by side. They go on from `out`.
template <int kRows, int kVectors>
HWY_INLINE void blend_rows(int64_t depth, int64_t last_lanes, Source left, Source right, Sink out,
                           int64_t ahead) {
  Vector sums[kRows][kVectors];
  const auto lanes = [&](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
  FERRULE_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int v = i % kVectors;
    sums[i / kVectors][v] = load(out[i / kVectors] + (v * kLanes), lanes(v));
  }
  for (int64_t k = 0; k < depth; ++k) {
    FERRULE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      fetch_beside(right[k], ahead, v * kLanes);
      const Vector values = load(right[k] + (v * kLanes), lanes(v));
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = fused(left[r][k], values, sums[r][v]);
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

/// Of up to kTogether columns. The last one stands in for those that are missing.
template <int kRows>
HWY_INLINE void dot_columns(int64_t depth, int64_t count, Source left, Source columns, Sink out,
                            int64_t ahead) {
  Vector sums[kRows][kTogether];
  FERRULE_UNROLL
  for (int i = 0; i < kRows * kTogether; ++i) sums[i / kTogether][i % kTogether] = zeros();
  for_vectors(depth, [&](int64_t k, int64_t n) HWY_ATTR {
    FERRULE_UNROLL
    for (int64_t c = 0; c < kTogether; ++c) {
      const float* const column = columns[std::min(c, count - 1)];
      fetch_beside(column, ahead, k);
      const Vector values = load(column + k, n);
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][c] = fused(load(left[r] + k, n), values, sums[r][c]);
    }
  });
  const auto pairs = [](Vector a, Vector b) HWY_ATTR { return hn::PairwiseAdd128(Floats(), a, b); };
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vector blocks = pairs(pairs(sums[r][0], sums[r][1]), pairs(sums[r][2], sums[r][3]));
    const hn::Full128<float> four;
    const auto totals = sums_of_blocks(Floats(), blocks);
    count == kTogether ? hn::StoreU(totals, four, out[r]) : hn::StoreN(totals, four, out[r], count);
  }
}

template <int kRows>
HWY_FLATTEN void multiply_sharing(int64_t depth, int64_t columns, Source left, Left right, Sink out,
                                  int64_t ahead) {
  int64_t c = 0;
  if (right.row_stride == 1) {
    const Source in{right.data, right.column_stride};
    for (; c + kTogether <= columns; c += kTogether)
      dot_columns<kRows>(depth, kTogether, left, in.from(c), out.from(0, c), ahead);
    if (c < columns) dot_columns<kRows>(depth, columns - c, left, in.from(c), out.from(0, c), 0);
    return;
  }
  // Long rows are read a few at a time, as streams that the processor can foresee.
  const int64_t band = columns > 4 * kTogether * kLanes ? 8 : depth;
  for (int r = 0; r < kRows; ++r) std::fill_n(out[r], columns, 0.0F);
  for (int64_t k = 0; k < depth; k += band) {
    const Source in{right.data + (k * right.row_stride), right.row_stride};
    const int64_t rows = std::min(band, depth - k);
    for (c = 0; c + (kTogether * kLanes) <= columns; c += kTogether * kLanes) {
      blend_rows<kRows, kTogether>(rows, kLanes, left.from(0, k), in.from(0, c), out.from(0, c),
                                   ahead);
    }
    for (; c < columns; c += kLanes)
      blend_rows<kRows, 1>(rows, columns - c, left.from(0, k), in.from(0, c), out.from(0, c), 0);
  }
}

}  // namespace

void multiply_unpacked(const UnpackedProduct& product) {
  const auto [rows, depth, columns, left, right, out, upcoming] = product;
  int64_t ahead = upcoming != nullptr ? upcoming - right.data : 0;
  for (int64_t r = 0; r < rows; r += kSharingRows, ahead = 0) {
    const int64_t count = std::min<int64_t>(rows - r, kSharingRows);
    (count == 1 ? multiply_sharing<1> : count == 2 ? multiply_sharing<2> : multiply_sharing<3>)(
        depth, columns, left.from(r), right, out.from(r), ahead);
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
