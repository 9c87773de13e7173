// Exact products of bytes.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/byte_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/bytes-inl.h"
#include "cpu/simd/dots-inl.h"
#include "cpu/simd/tiles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

template <Format kByteFormat>
struct ByteMath {
  static constexpr Format kFormat = kByteFormat;
  static constexpr bool kIsWide = kFormat == Format::WideBytes;
  static constexpr int kSums = kIntegerSums;
  static constexpr int kMaxVectors = kIsWide ? kWidestWithoutDots : kWidestTile;
  static constexpr int kOffset = kIsWide ? 0 : kQuadOffset;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    if constexpr (kIsWide) {
      add_pair_products<false>(sum, left, right);
    } else {
      const Vector flips = hn::BitCast(Floats(), hn::Set(Uint8s(), kOffset));
      add_quad_products(sum, kOffset != 0 ? hn::Xor(left, flips) : left, right);
    }
  }

  /// With what the zero points take off.
  template <int kRows, int kVectors>
  static HWY_INLINE void start(const Product& product, Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
    const Source trailing{at.panel + (product.depth * kVectors * kLanes), kVectors * kLanes};
    const Integers offset = hn::Set(Int32s(), kOffset - product.quantization->zero);
    fill_rows(sums, [&](int64_t column) HWY_ATTR {
      return kIsWide ? zeros() : as_floats(as_integers(load(trailing[0] + column)) * offset);
    });
    if (kIsWide || at.row_sums == nullptr) return;
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      FERRULE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const Integers weight_zeros = as_integers(load(trailing[1] + (v * kLanes)));
        sums[r][v] =
            as_floats(as_integers(sums[r][v]) - (hn::Set(Int32s(), at.row_sums[r]) * weight_zeros));
      }
    }
    at.row_sums += kRows;
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void conclude(const Product& product, const Cursor& at,
                                  Vector (&sums)[kRows][kVectors]) {
    const Quantization& quantization = *product.quantization;
    if (quantization.gives_sums || at.bytes.data != nullptr) return;
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector scale = splat(quantization.scale) * load(quantization.scales + (v * kLanes));
      const Vector bias = load(product.bias + (v * kLanes));
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r][v] = (hn::ConvertTo(Floats(), as_integers(sums[r][v])) * scale) + bias;
      }
    }
  }

  /// From the sums to bytes, four vectors at a time. It may write up to a vector too many.
  template <int kRows, int kVectors>
  static HWY_INLINE void encode(const Product& product, Vector (&sums)[kRows][kVectors],
                                ByteSink out) {
    const Quantization& quantization = *product.quantization;
    const Vector factor = splat(1 / quantization.encoding.scale);
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector scale =
          load(quantization.scales + (v * kLanes)) * splat(quantization.scale) * factor;
      const Vector bias = load(product.bias + (v * kLanes)) * factor;
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r][v] = fused(hn::ConvertTo(Floats(), as_integers(sums[r][v])), scale, bias);
      }
    }
    const Narrowing narrow(*quantization.levels);
    constexpr int kCount = kRows * kVectors;
    FERRULE_UNROLL
    for (int first = 0; first < kCount; first += 4) {
      Vector steps[4];
      FERRULE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int index = first + i < kCount ? first + i : first;
        steps[i] = sums[index / kVectors][index % kVectors];
      }
      hn::StoreU(from_block_order(narrow(steps)), Uint8s(), out.data);
      advance(out.data, kVectors == 4 ? out.stride : kVectorBytes);
    }
  }
};

HWY_FLATTEN void sum_rows(int64_t rows, int64_t depth, Left left, std::int32_t* out) {
  using Math = ByteMath<Format::Bytes>;
  const Vector ones = hn::BitCast(Floats(), hn::Set(Uint8s(), 1));
  if (left.column_stride != 1 && left.row_stride == 1) {
    for_vectors(rows, [&](int64_t r, int64_t n) HWY_ATTR {
      Vector sums = zeros();
      for (int64_t k = 0; k < depth; ++k) Math::add(sums, load(left.from(r, k).data, n), ones);
      hn::StoreU(as_integers(sums), Int32s(), out + r);
    });
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    Vector sums = zeros();
    for_vectors(depth, [&](int64_t k, int64_t n) HWY_ATTR {
      Math::add(sums, load(left.from(r).data + k, n),
                hn::IfThenElseZero(hn::FirstN(Floats(), n), ones));
    });
    out[r] = hn::ReduceSum(Int32s(), as_integers(sums));
  }
}

}  // namespace

Scheme byte_scheme() {
  if constexpr (!kMayHaveDots) return {};
  Scheme scheme = scheme_of<ByteMath<kMayHaveDots ? Format::Bytes : Format::WideBytes>>();
  scheme.sum_rows = sum_rows;
  return scheme;
}

Scheme wide_byte_scheme() { return scheme_of<ByteMath<Format::WideBytes>>(); }

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
