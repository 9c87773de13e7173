// Products of floats.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/float_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/tiles-inl.h"
#if FERRULE_NEON
#include "cpu/simd/neon.h"
#endif
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

struct FloatMath {
  static constexpr Format kFormat = Format::Floats;
  static constexpr int kSums = kRegisters * 3 / 4;
  static constexpr int kMaxVectors = kWidestTile;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    sum = fused(left, right, sum);
  }

#if FERRULE_NEON
  template <class Sums>
  static HWY_INLINE void add_all(const Product& product, const Cursor& at, Sums& sums) {
    add_products_by_lane({at.left, product.left.row_stride, product.left.column_stride},
                         product.depth, at.panel, at.upcoming, at.upcoming_step, sums);
  }
#endif

  template <class Sums>
  static HWY_INLINE void start(const Product& product, const Cursor& at, Sums& sums) {
    start_floats(product, at, sums);
  }

  template <class Sums>
  static HWY_INLINE void conclude(const Product& /*product*/, Cursor& /*at*/, Sums& /*sums*/) {}
};

template <int kVectors>
HWY_FLATTEN void multiply_panels_of(const Product& product) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Vector sums[kPanelsAtOnce][kVectors];
  for_sums(sums, Source{product.bias != nullptr ? product.bias : product.panel, kWidth},
           [&](Vector& sum, const float* bias)
               HWY_ATTR { sum = product.bias != nullptr ? load(bias) : zeros(); });
  for (int64_t k = 0; k < product.depth; ++k) {
    const Vector left = splat(product.left.data[k * product.left.column_stride]);
    for_sums(sums, Source{product.panel + (k * kWidth), product.depth * kWidth},
             [&](Vector& sum, const float* right)
                 HWY_ATTR { sum = fused(left, load(right), sum); });
  }
  for_sums(sums, Sink{product.out.data, kWidth},
           [](Vector& sum, float* out) HWY_ATTR { store(sum, out); });
  apply_epilogue(1, kPanelsAtOnce * kWidth, {product.out.data}, product.epilogue, product.out);
}

void multiply_panels(const Product& product) {
  // Only a matrix of many panels comes here, and those are of the two widest kinds.
  product.columns == kWidestTile* kLanes ? multiply_panels_of<kWidestTile>(product)
                                         : multiply_panels_of<kWidestTile - 1>(product);
}

/// For so little work in a row, the tiles' way round by a buffer would be most of the time.
bool is_thin(const Product& product) {
  constexpr int64_t kMostDepth = 16;
  return product.columns < kLanes && product.depth <= kMostDepth && !product.accumulate &&
         product.out.stride == product.columns;
}

/// Each row is stored as a whole vector, whose spare lanes the next rows overwrite.
template <class Tag>
HWY_FLATTEN void multiply_thin(Tag tag, const Product& product) {
  constexpr int64_t kRows = 8;
  const Left left = product.left;
  const Sink out = product.out;
  const Source panel{product.panel, kLanes};
  const int64_t depth = product.depth;
  const auto bias = product.bias != nullptr ? hn::LoadU(tag, product.bias) : hn::Zero(tag);
  const auto add = [&](int64_t row, int64_t k, hn::Vec<Tag> sum) HWY_ATTR {
    return hn::MulAdd(hn::Set(tag, *left.from(row, k).data), hn::LoadU(tag, panel[k]), sum);
  };
  const int64_t spare_rows = (static_cast<int64_t>(hn::Lanes(tag)) - 1) / product.columns;
  int64_t row = 0;
  for (; row + kRows + spare_rows <= product.rows; row += kRows) {
    hn::Vec<Tag> sums[kRows];
    FERRULE_UNROLL
    for (auto& sum : sums) sum = bias;
    for (int64_t k = 0; k < depth; ++k) {
      FERRULE_UNROLL
      for (int64_t r = 0; r < kRows; ++r) sums[r] = add(row + r, k, sums[r]);
    }
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) hn::StoreU(sums[r], tag, out[row + r]);
  }
  for (; row < product.rows; ++row) {
    auto sum = bias;
    for (int64_t k = 0; k < depth; ++k) sum = add(row, k, sum);
    hn::StoreN(sum, tag, out[row], product.columns);
  }
  const SplitEpilogue epilogue(product.epilogue);
  if (epilogue.is_quick && !epilogue.clips && epilogue.residual.data == nullptr) return;
  apply_epilogue(product.rows, product.columns, {out.data, out.stride}, product.epilogue, out);
}

void multiply_floats(const Product& product) {
  if (!is_thin(product)) return multiply_tiles(product, Tiling::of<FloatMath>(product));
  product.columns <= 4 ? multiply_thin(hn::Full128<float>(), product)
                       : multiply_thin(Floats(), product);
}

}  // namespace

Scheme float_scheme() {
  Scheme scheme = scheme_of<FloatMath>();
  scheme.multiply = multiply_floats;
  scheme.multiply_panels = multiply_panels;
  return scheme;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
