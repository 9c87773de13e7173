// Products of float64 and of integers, and updates of rank one.
#include "cpu/simd/products.h"

#include <algorithm>
#include <cstdint>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/products.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;

/// The tile whose first row is `top`. Only its last vector may be ragged.
template <class T, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const TypedProduct& product, int64_t top) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kCount = HWY_LANES(T);
  const int64_t row_stride = product.left.row_stride;
  const T* const left = reinterpret_cast<const T*>(product.left.data) + (top * row_stride);
  const Rows<const T> panel{reinterpret_cast<const T*>(product.panel.data),
                            product.panel.row_stride};
  const Rows<T> out =
      Rows<T>{reinterpret_cast<T*>(product.out.data), product.out.row_stride}.from(top);
  const int64_t last_lanes = product.columns - ((kVectors - 1) * kCount);

  hn::Vec<decltype(tag)> sums[kRows][kVectors];
  FERRULE_UNROLL
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    const int64_t r = i / kVectors;
    const int64_t v = i % kVectors;
    sums[r][v] = product.accumulate
                     ? hn::LoadN(tag, out[r] + (v * kCount), v + 1 < kVectors ? kCount : last_lanes)
                     : hn::Zero(tag);
  }
  for (int64_t k = 0; k < product.depth; ++k) {
    hn::Vec<decltype(tag)> right[kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) right[v] = hn::LoadU(tag, panel[k] + (v * kCount));
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(tag, left[(r * row_stride) + (k * product.left.column_stride)]);
      FERRULE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
    }
  }
  FERRULE_UNROLL
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    const int64_t r = i / kVectors;
    const int64_t v = i % kVectors;
    if (v + 1 < kVectors || last_lanes == kCount) {
      hn::StoreU(sums[r][v], tag, out[r] + (v * kCount));
    } else {
      hn::StoreN(sums[r][v], tag, out[r] + (v * kCount), last_lanes);
    }
  }
}

template <class T, int kVectors = kPanelVectors>
void multiply_typed(const TypedProduct& product) {
  if constexpr (kVectors > 1) {
    constexpr int64_t kNarrower = int64_t{kVectors - 1} * HWY_LANES(T);
    if (product.columns <= kNarrower) return multiply_typed<T, kVectors - 1>(product);
  }
  constexpr int kRows = 6;
  int64_t row = 0;
  for (; row + kRows <= product.rows; row += kRows) multiply_tile<T, kRows, kVectors>(product, row);
  for (; row < product.rows; ++row) multiply_tile<T, 1, kVectors>(product, row);
}

HWY_FLATTEN void update_rows(int64_t rows, int64_t columns, const float* decays,
                             const float* factors, const float* row, Sink matrix) {
  for_vectors(columns, [&](int64_t c, int64_t lanes) HWY_ATTR {
    const Vector values = load(row + c, lanes);
    for (int64_t r = 0; r < rows; ++r) {
      float* const at = matrix[r] + c;
      store(fused(factors[r], values, splat(decays[r]) * load(at, lanes)), at, lanes);
    }
  });
}

}  // namespace

extern const ProductRoutines kProductRoutines;
constexpr ProductRoutines kProductRoutines{.panel_vectors = kPanelVectors,
                                           .multiply_doubles = multiply_typed<double>,
                                           .multiply_int32s = multiply_typed<std::uint32_t>,
                                           .multiply_int64s = multiply_typed<std::uint64_t>,
                                           .update_rows = update_rows};

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
