// Products of 16-bit integers.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/short_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/dots-inl.h"
#include "cpu/simd/tiles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

template <bool kVnni>
struct ShortMath {
  static constexpr Format kFormat = Format::Shorts;
  static constexpr int kSums = kIntegerSums;
  static constexpr int kMaxVectors = kVnni ? kWidestTile : kWidestWithoutDots;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    add_pair_products<kVnni>(sum, left, right);
  }

  template <class Sums>
  static HWY_INLINE void start(const Product& /*product*/, const Cursor& /*at*/, Sums& sums) {
    fill_rows(sums, [](int64_t /*column*/) HWY_ATTR { return zeros(); });
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void conclude(const Product& product, const Cursor& at,
                                  Vector (&sums)[kRows][kVectors]) {
    if (product.quantization != nullptr) return;
    const float* const column_scales = at.panel + (product.depth * kVectors * kLanes);
    const float* row_scale = at.left + (product.depth * product.left.column_stride);
    static constexpr float kZeros[kWidestTile * kLanes] = {};
    Source start{product.bias != nullptr ? product.bias : kZeros, 0};
    if (product.accumulate) start = {at.out.data, at.out.stride};
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FERRULE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const Vector sum = hn::ConvertTo(Floats(), as_integers(sums[r][v]));
        sums[r][v] = fused(*row_scale, sum * load(column_scales + (v * kLanes)),
                           load(start.data + (v * kLanes)));
      }
      advance(row_scale, product.left.row_stride);
      advance(start.data, start.stride);
    }
  }
};

}  // namespace

Scheme short_scheme(bool has_dot_products) {
  return has_dot_products ? scheme_of<ShortMath<kMayHaveVnni>>() : scheme_of<ShortMath<false>>();
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
