// Exact products of bytes.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/byte_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/tiles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Int16s = hn::Repartition<std::int16_t, Floats>;
using UnsignedBytes = hn::Repartition<std::uint8_t, Floats>;

/// Without dot products, processors multiply bytes fastest into sums of 16 bits. The weights are
/// packed so that those never saturate.
struct InPairs {
  static constexpr int kSums = kRegisters == 32 ? 16 : 6;
  static constexpr int kMaxVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
  static constexpr int kLeftOffset = 0;

  static HWY_INLINE hn::Vec<Int16s> products(Vector left, Vector right) {
    return hn::SatWidenMulPairwiseAdd(Int16s(), hn::BitCast(UnsignedBytes(), left),
                                      hn::BitCast(hn::RebindToSigned<UnsignedBytes>(), right));
  }
  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    add_now(sum, hn::SumsOf2(products(left, right)));
  }
  static HWY_INLINE void add(Vector& sum, Vector left, Vector right, Vector next_left,
                             Vector next_right) {
    add_now(sum, hn::SumsOf2(products(left, right) + products(next_left, next_right)));
  }
};

#if FERRULE_NEON
/// SDOT multiplies signed bytes, so 128 comes off the left ones. As assembly, it needs no target.
struct ByDotProducts {
  static constexpr int kSums = 16;
  static constexpr int kMaxVectors = kWidestTile;
  static constexpr int kLeftOffset = 128;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    const auto centred = hn::Xor(hn::BitCast(UnsignedBytes(), left), hn::Set(UnsignedBytes(), 128));
    asm(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(centred.raw), "w"(right.raw));
  }
};
#elif HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct ByDotProducts {
  static constexpr int kSums = kRegisters * 3 / 4;
  static constexpr int kMaxVectors = kWidestTile;
  static constexpr int kLeftOffset = 0;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector right) {
    FERRULE_VNNI(dpbusd, sum, left, right);
  }
};
#else
using ByDotProducts = InPairs;
#endif

template <class Arithmetic>
struct ByteMath : Arithmetic {
  static constexpr Format kFormat = Format::Bytes;

  template <int kRows, int kVectors>
  static HWY_INLINE void start(const Product& product, Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
    const float* const column_sums = at.panel + (product.depth * kVectors * kLanes);
    const auto offset = hn::Set(Words(), Arithmetic::kLeftOffset - product.quantization->zero);
    fill_rows(sums, [&](int64_t column) HWY_ATTR {
      return as_floats(as_integers(load(column_sums + column)) * offset);
    });
    if (at.spilled.data == nullptr) return;
    for_sums(sums, at.spilled, [](Vector& sum, const float* spilled) HWY_ATTR {
      add_now(sum, as_integers(load(spilled)));
    });
    at.spilled.data = at.spilled[kRows];
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void conclude(const Product& product, const Cursor& /*at*/,
                                  Vector (&sums)[kRows][kVectors]) {
    const Quantization& quantization = *product.quantization;
    if (quantization.gives_sums) return;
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

  /// As `requantize` does it. Each row becomes the start of one vector.
  template <int kRows, int kVectors>
  static HWY_INLINE void encode(const Encoding& encoding, Vector (&sums)[kRows][kVectors],
                                Sink out) {
    const Vector factor = splat(1 / encoding.scale);
    const auto zero = hn::Set(Int16s(), static_cast<std::int16_t>(encoding.zero));
    const auto flip = hn::Set(UnsignedBytes(), encoding.flip);
    // Packing works within blocks of 16 bytes, and so leaves the words transposed.
    constexpr int kBlocks = kLanes / 4;
    const auto lane = hn::Iota(Words(), 0);
    const auto order = hn::IndicesFromVec(
        Floats(), hn::ShiftLeft<2>(hn::And(lane, hn::Set(Words(), kBlocks - 1))) +
                      hn::ShiftRight<kBlocks / 2>(lane));
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      hn::Vec<Words> integers[4];
      FERRULE_UNROLL
      for (int v = 0; v < 4; ++v) {
        integers[v] = rounded_for_packing(sums[r][v % kVectors] * factor);
      }
      const auto low = hn::ReorderDemote2To(Int16s(), integers[0], integers[1]);
      const auto high = hn::ReorderDemote2To(Int16s(), integers[2], integers[3]);
      const auto bytes = hn::ReorderDemote2To(UnsignedBytes(), hn::SaturatedAdd(low, zero),
                                              hn::SaturatedAdd(high, zero));
      store(hn::TableLookupLanes(hn::BitCast(Floats(), hn::Xor(bytes, flip)), order), out[r]);
    }
  }

  /// The nearest integer, or one that saturates as that would. NaN gives zero.
  static HWY_INLINE hn::Vec<Words> rounded_for_packing(Vector x) {
    x = hn::IfThenElseZero(hn::Eq(x, x), hn::Min(x, splat(512)));
#if HWY_TARGET == HWY_AVX3
    return {_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_cvtps_epi32(x.raw)};
#else
    return hn::NearestInt(x);
#endif
  }
};

template <class Arithmetic, int64_t kVectors>
HWY_INLINE void add_spills(const float* words, std::span<const Spill> spills, float* sums) {
  for (const Spill spill : spills) {
    const std::uint32_t word = std::uint32_t{static_cast<std::uint8_t>(spill.weight)}
                               << (8 * (spill.depth % 4));
    const Vector weight = as_floats(hn::Set(Words(), static_cast<std::int32_t>(word)));
    const float* left = words + (spill.depth / 4 * kSpillRows);
    float* out = sums + (spill.column * kSpillRows);
    FERRULE_UNROLL
    for (int64_t r = 0; r < kVectors * kLanes; r += kLanes) {
      Vector sum = load(out + r);
      Arithmetic::add(sum, load(left + r), weight);
      store(sum, out + r);
    }
  }
}

template <class Arithmetic>
void multiply_spills(int64_t rows, const float* words, std::span<const Spill> spills, float* sums) {
  int64_t row = 0;
  for (; rows - row > kLanes; row += 4 * kLanes) {
    add_spills<Arithmetic, 4>(words + row, spills, sums + row);
  }
  if (row < rows) add_spills<Arithmetic, 1>(words + row, spills, sums + row);
}

template <class Arithmetic>
Scheme byte_scheme_of() {
  Scheme scheme = scheme_of<ByteMath<Arithmetic>>();
  scheme.multiply_spills = multiply_spills<Arithmetic>;
  scheme.sums_in_16_bits = AddsTwoWords<Arithmetic>;
  return scheme;
}

}  // namespace

Scheme byte_scheme(bool has_dot_products) {
  return has_dot_products ? byte_scheme_of<ByDotProducts>() : byte_scheme_of<InPairs>();
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
