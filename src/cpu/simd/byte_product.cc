// Products of bytes, and conversions between bytes and floats.
#include "cpu/simd/bytes.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cpu/simd/bytes_dot.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/byte_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Int32s = hn::RebindToSigned<Floats>;
using Int16s = hn::Repartition<std::int16_t, Floats>;
using LaneBytes = hn::Rebind<std::uint8_t, Floats>;
using Wide = hn::Vec<Int32s>;
using Narrow = hn::Vec<Int16s>;

constexpr int kByteTileRows = kRegisters == 32 ? 4 : 3;
constexpr int kByteTileVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int64_t kVectorBytes = 4 * kLanes;

// `pair_products` multiplies unsigned bytes by signed ones and adds neighbours, whose sum must fit
// in 16 bits. `pair_sums` adds neighbours again, into 32 bits.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Narrow pair_products(Wide a, Wide b) { return {_mm512_maddubs_epi16(a.raw, b.raw)}; }
HWY_INLINE Wide pair_sums(Narrow x) { return {_mm512_madd_epi16(x.raw, _mm512_set1_epi16(1))}; }
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Narrow pair_products(Wide a, Wide b) { return {_mm256_maddubs_epi16(a.raw, b.raw)}; }
HWY_INLINE Wide pair_sums(Narrow x) { return {_mm256_madd_epi16(x.raw, _mm256_set1_epi16(1))}; }
#else
// The x86 baseline takes this portable form too, so that it is tested wherever the tests run.
HWY_INLINE Narrow pair_products(Wide a, Wide b) {
  const auto left = hn::BitCast(hn::RebindToUnsigned<Int16s>(), a);
  const Narrow right = hn::BitCast(Int16s(), b);
  const Narrow low = hn::And(hn::BitCast(Int16s(), left), hn::Set(Int16s(), 0xFF));
  const Narrow high = hn::BitCast(Int16s(), hn::ShiftRight<8>(left));
  return (low * hn::ShiftRight<8>(hn::ShiftLeft<8>(right))) + (high * hn::ShiftRight<8>(right));
}
HWY_INLINE Wide pair_sums(Narrow x) {
#if FERRULE_NEON
  return Wide(vpaddlq_s16(x.raw));
#else
  const Wide both = hn::BitCast(Int32s(), x);
  return hn::ShiftRight<16>(hn::ShiftLeft<16>(both)) + hn::ShiftRight<16>(both);
#endif
}
#endif

HWY_INLINE Wide load_wide(const void* from) {
  return hn::BitCast(Int32s(), hn::LoadU(hn::Repartition<std::uint8_t, Floats>(),
                                         static_cast<const std::uint8_t*>(from)));
}

HWY_INLINE void store_wide(Wide value, float* to) { store(hn::BitCast(Floats(), value), to); }

HWY_INLINE Wide splat_quad(const std::uint8_t* from) {
  std::int32_t quad = 0;
  std::memcpy(&quad, from, sizeof(quad));
  return hn::Set(Int32s(), quad);
}

/// Adds to a sum, and keeps the compiler from putting that off, which would spill the addends.
HWY_INLINE void add_now(Wide& sum, Wide addend) {
  sum += addend;
#if (defined(__GNUC__) || defined(__clang__)) && HWY_ARCH_X86_64
  asm volatile("" : "+v"(sum.raw));
#elif FERRULE_NEON
  asm volatile("" : "+w"(sum.raw));
#endif
}

/// Adds the products of two quads of the left operand with their weights, in sums of 16 bits.
struct ByPairs {
  static HWY_INLINE void add(Wide& sum, Wide a, Wide a_weights, Wide b, Wide b_weights) {
    add_now(sum, pair_sums(pair_products(a, a_weights) + pair_products(b, b_weights)));
  }
};

#if HWY_TARGET == HWY_AVX3
/// The same with VNNI, in 32 bits. As assembly, it needs no target of its own.
struct ByQuads {
  static HWY_INLINE void add(Wide& sum, Wide a, Wide a_weights, Wide b, Wide b_weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(a_weights.raw));
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(b_weights.raw));
  }
};
#endif

/// Meanwhile it fetches `ahead` bytes a step, from `upcoming` on.
template <class Sums, int kRows, int kVectors>
HWY_FLATTEN void multiply_byte_tile(const ByteProduct& product, int64_t row,
                                    const std::int8_t* upcoming, int64_t ahead) {
  float* const out = product.sums + (row * kByteBlock);
  Wide sums[kRows][kVectors];
  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    const Wide start =
        load_wide(product.column_sums + (v * kLanes)) * hn::Set(Int32s(), -product.zero);
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      sums[r][v] = start;
      if (product.accumulate) sums[r][v] += load_wide(out + (r * kByteBlock) + (v * kLanes));
    }
  }

  Rows<const std::uint8_t> left = product.left.from(row);
  const std::int8_t* weights = product.panel;
  for (int64_t step = product.steps; step > 0; --step) {
    prefetch_far(upcoming);
    upcoming += ahead;
    Wide right[2 * kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < 2 * int64_t{kVectors}; ++v) {
      right[v] = load_wide(weights + (v * kVectorBytes));
    }
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Wide first = splat_quad(left[r]);
      const Wide second = splat_quad(left[r] + 4);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Sums::add(sums[r][v], first, right[v], second, right[kVectors + v]);
      }
    }
    advance(left.data, kByteStep);
    weights += 2 * kVectorBytes * kVectors;
  }

  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    float* const column = out + (v * kLanes);
    if (product.scales == nullptr) {
      FERRULE_UNROLL
      for (int64_t r = 0; r < kRows; ++r) store_wide(sums[r][v], column + (r * kByteBlock));
      continue;
    }
    const Vector scale = splat(product.scale) * load(product.scales + (v * kLanes));
    const Vector bias = load(product.bias + (v * kLanes));
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      store((hn::ConvertTo(Floats(), sums[r][v]) * scale) + bias, column + (r * kByteBlock));
    }
  }
}

/// A whole tile and a single row, by their vectors less one.
template <class Sums, int... kIndex>
constexpr auto byte_tiles(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{std::pair(&multiply_byte_tile<Sums, kByteTileRows, kIndex + 1>,
                              &multiply_byte_tile<Sums, 1, kIndex + 1>)...};
}

template <class Sums>
void multiply_bytes(const ByteProduct& product) {
  static constexpr auto kByteTiles =
      byte_tiles<Sums>(std::make_integer_sequence<int, kByteTileVectors>());
  const auto [whole, single] = kByteTiles[product.vectors - 1];
  // The tiles share the fetching of the panel that follows.
  const int64_t step_bytes = 2 * kVectorBytes * product.vectors;
  const int64_t tiles = std::max<int64_t>(product.rows / kByteTileRows, 1);
  const int64_t ahead = std::min<int64_t>((step_bytes + tiles - 1) / tiles, 64);
  const std::int8_t* upcoming = product.panel + (product.steps * step_bytes);
  int64_t row = 0;
  for (; row + kByteTileRows <= product.rows; row += kByteTileRows) {
    whole(product, row, upcoming, ahead);
    upcoming += ahead * product.steps;
  }
  for (; row < product.rows; ++row) single(product, row, product.panel, 0);
}

template <int64_t kVectors>
HWY_INLINE void add_spills(const float* quads, std::span<const Spill> spills, float* sums) {
  for (const Spill spill : spills) {
    const auto depth = static_cast<std::uint32_t>(spill.depth);
    const std::uint32_t quad = std::uint32_t{static_cast<std::uint8_t>(spill.weight)}
                               << (8 * (depth % 4));
    const Wide weight = hn::Set(Int32s(), static_cast<std::int32_t>(quad));
    const float* left = quads + (depth / 4 * kByteBlock);
    float* out = sums + (spill.column * kByteBlock);
    FERRULE_UNROLL
    for (int64_t r = 0; r < kVectors * kLanes; r += kLanes) {
      store_wide(load_wide(out + r) + pair_sums(pair_products(load_wide(left + r), weight)),
                 out + r);
    }
  }
}

void multiply_spills(int64_t rows, const float* quads, std::span<const Spill> spills, float* sums) {
  int64_t row = 0;
  for (; rows - row > kLanes; row += 4 * kLanes) add_spills<4>(quads + row, spills, sums + row);
  if (row < rows) add_spills<1>(quads + row, spills, sums + row);
}

template <class Sums>
constexpr ByteRoutines kRoutinesWith{.panel_vectors = kByteTileVectors,
                                     .sums_in_16_bits = std::is_same_v<Sums, ByPairs>,
                                     .multiply = multiply_bytes<Sums>,
                                     .multiply_spills = multiply_spills};

constexpr ByteRoutines kByteRoutines = kRoutinesWith<ByPairs>;

}  // namespace
}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::cpu::simd {

ByteRoutines byte_routines([[maybe_unused]] std::string_view name) {
#if HWY_ARCH_X86_64
#if HWY_TARGETS & HWY_AVX3
  if (name == "avx512-vnni") return N_AVX3::kRoutinesWith<N_AVX3::ByQuads>;
  if (name == "avx512") return N_AVX3::kByteRoutines;
#endif
  return name == "avx2" ? N_AVX2::kByteRoutines : N_SSSE3::kByteRoutines;
#else
#if FERRULE_DOT_PRODUCTS
  if (name == "neon-dot") return with_dot_products(HWY_NAMESPACE::kByteRoutines);
#endif
  return HWY_NAMESPACE::kByteRoutines;
#endif
}

}  // namespace ferrule::cpu::simd
#endif
