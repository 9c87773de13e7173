// The register tiles that every matrix product comes down to. Highway includes it once per
// instruction set.
//
// They take the arithmetic as a class, `Math`, which has:
//   kFormat, and kSums and kMaxVectors for the sums of a tile and its width, in registers;
//   `add(sum, left, right)` for one word of the depth, and perhaps a faster one for two;
//   `start` and `conclude`, which come before and after the depth. The latter leaves floats.
#if defined(FERRULE_SIMD_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_TILES_INL
#undef FERRULE_SIMD_TILES_INL
#else
#define FERRULE_SIMD_TILES_INL
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "cpu/simd/prefetch.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

inline constexpr int kMaxRows = 12;
inline constexpr int kWidestTile = kRegisters == 32 ? 4 : 3;

/// A prefetch about every dozen cycles is all that memory can serve.
inline constexpr int64_t kStepsPerPrefetch = HWY_TARGET == HWY_AVX3 ? 1 : 2;

/// The most that is fetched at once. Intel's processors take cache lines in pairs.
inline constexpr float kPrefetchedBytes = (FERRULE_NEON ? 1 : 2) * kLineBytes;

using Words = hn::RebindToSigned<Floats>;
HWY_INLINE hn::Vec<Words> as_integers(Vector x) { return hn::BitCast(Words(), x); }
HWY_INLINE Vector as_floats(hn::Vec<Words> x) { return hn::BitCast(Floats(), x); }

/// Adds to a sum of integers, and keeps the compiler from putting that off, which would spill.
HWY_INLINE void add_now(Vector& sum, hn::Vec<Words> addend) {
  sum = as_floats(as_integers(sum) + addend);
#if (defined(__GNUC__) || defined(__clang__)) && HWY_ARCH_X86_64
  asm volatile("" : "+v"(sum.raw));
#elif FERRULE_NEON
  asm volatile("" : "+w"(sum.raw));
#endif
}

// Highway has VNNI only in a target that asks for more than some processors with it have, and not
// beside AVX2. As assembly, it needs no target.
inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;
#undef FERRULE_VNNI
#if HWY_TARGET == HWY_AVX3
#define FERRULE_VNNI(name, sum, left, right) \
  asm("vp" #name " %2, %1, %0" : "+v"((sum).raw) : "v"((left).raw), "v"((right).raw))
#elif HWY_TARGET == HWY_AVX2 && HWY_COMPILER_MSVC
#define FERRULE_VNNI(name, sum, left, right)                                              \
  sum = as_floats({_mm256_##name##_avx_epi32(as_integers(sum).raw, as_integers(left).raw, \
                                             as_integers(right).raw)})
#elif HWY_TARGET == HWY_AVX2
#define FERRULE_VNNI(name, sum, left, right) \
  asm("%{vex%} vp" #name " %2, %1, %0" : "+x"((sum).raw) : "x"((left).raw), "x"((right).raw))
#else
#define FERRULE_VNNI(name, sum, left, right)
#endif

/// Where a run of tiles has got to.
struct Cursor {
  const float* left;
  const float* panel;
  Sink out;
  Source residual;
  const char* upcoming;
  int64_t upcoming_step;  // Bytes per step of the depth.
  Source spilled;
  bool encodes;  // Whether each row of a tile becomes one vector of bytes.
};

/// Calls `visit(sum, element)` for each of a tile's sums, with its place in `rows`.
template <int kRows, int kVectors, class T, class Visit>
HWY_INLINE void for_sums(Vector (&sums)[kRows][kVectors], Rows<T> rows, const Visit& visit) {
  FERRULE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) visit(sums[r][v], rows.data + (v * kLanes));
    advance(rows.data, rows.stride);
  }
}

/// Gives each row of a tile the vectors `of(column)`.
template <int kRows, int kVectors, class Of>
HWY_INLINE void fill_rows(Vector (&sums)[kRows][kVectors], const Of& of) {
  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    const Vector value = of(v * kLanes);
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) sums[r][v] = value;
  }
}

template <class Math>
concept AddsTwoWords = requires(Vector x) { Math::add(x, x, x, x, x); };

template <class Math, int kRows, int kVectors>
HWY_INLINE void sum_over_depth(const Product& product, const Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
  // x86 reaches three rows from one pointer: base, base + stride and base + 2 * stride.
  constexpr int kGroups = (kRows + 2) / 3;
  const int64_t row_stride = product.left.row_stride;
  const int64_t step = product.left.column_stride;
  const float* groups[kGroups];
  FERRULE_UNROLL
  for (int64_t g = 0; g < kGroups; ++g) groups[g] = at.left + (3 * g * row_stride);

  const char* upcoming = at.upcoming;
  const int64_t upcoming_step = at.upcoming_step;
  const float* weights = at.panel;
  const auto add_products = [&]<int kWords>(int64_t ahead) HWY_ATTR {
    Vector right[kWords * kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < int64_t{kWords} * kVectors; ++v) {
      right[v] = load(weights + (((ahead * kVectors) + v) * kLanes));
    }
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const float* const word = &(groups[r / 3] + ahead)[(r % 3) * row_stride];
      const Vector first = splat(word[0]);
      const Vector last = splat(word[kWords - 1]);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kWords == 1) {
          Math::add(sums[r][v], first, right[v]);
        } else {
          Math::add(sums[r][v], first, right[v], last, right[kVectors + v]);
        }
      }
    }
  };
  const auto move_on = [&](int64_t steps, int64_t left_distance) HWY_ATTR {
    FERRULE_UNROLL
    for (int g = 0; g < kGroups; ++g) advance(groups[g], left_distance);
    weights += steps * kVectors * kLanes;
  };
  const auto fetch = [&](int64_t steps) {
    prefetch_far(upcoming);
    upcoming += steps * upcoming_step;
  };

  // A processor that decodes four instructions a cycle has no room for a loop's upkeep at each
  // step. But a product of few rows waits for memory anyway, and on AMD's that is a third slower if
  // the prefetches skip lines.
  constexpr int kWords = AddsTwoWords<Math> ? 2 : 1;
  constexpr int64_t kUnrolled = 2 * kStepsPerPrefetch;
  const bool would_skip = kStepsPerPrefetch * upcoming_step > kLineBytes;
  const int64_t rounds = step == 1 && (kWords > 1 || !would_skip) ? product.depth / kUnrolled : 0;
  const float* const end = weights + (product.depth * kVectors * kLanes);
  const float* const last = weights + (rounds * kUnrolled * kVectors * kLanes);
  while (weights != last) {
    FERRULE_UNROLL
    for (int64_t ahead = 0; ahead < kUnrolled; ++ahead) {
      if (ahead % kStepsPerPrefetch == 0) fetch(kStepsPerPrefetch);
      if (ahead % kWords == 0) add_products.template operator()<kWords>(ahead);
    }
    move_on(kUnrolled, kUnrolled);
  }
  while (weights != end) {
    if (kStepsPerPrefetch == 1 && would_skip) prefetch_far(upcoming + kLineBytes);
    fetch(1);
    add_products.template operator()<1>(0);
    move_on(1, step);
  }
}

/// Computes a tile, and moves the cursor to the one below it.
template <class Math, int kRows, int kVectors>
HWY_FLATTEN void multiply_tile(const Product& product, const SplitFinish& finish, Cursor& at) {
  Vector sums[kRows][kVectors];
  Math::start(product, at, sums);
  // Layers have a bias, and their results go far. The others' stay in scratch memory.
  const auto fetch = [](Vector& /*sum*/, const float* at) HWY_ATTR { prefetch(at); };
  if (product.bias != nullptr && !product.accumulate && !at.encodes) for_sums(sums, at.out, fetch);
  if (at.residual.data != nullptr) for_sums(sums, at.residual, fetch);

  if constexpr (requires { Math::add_all(product, at, sums); }) {
    Math::add_all(product, at, sums);
  } else {
    sum_over_depth<Math>(product, at, sums);
  }
  Math::conclude(product, at, sums);
  at.left += kRows * product.left.row_stride;
  at.upcoming += at.upcoming_step * product.depth;
  const Sink out = std::exchange(at.out, {at.out[kRows], at.out.stride});

  if (at.residual.data != nullptr) {
    for_sums(sums, at.residual, [](Vector& sum, const float* in) HWY_ATTR { sum += load(in); });
    at.residual.data = at.residual[kRows];
  }
  if (finish.clips) {
    FERRULE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = finish.clip(sums[i / kVectors][i % kVectors]);
    }
  }
  if constexpr (Math::kFormat == Format::Bytes) {
    if (at.encodes) return Math::encode(product.quantization->encoding, sums, out);
  }
  for_sums(sums, out, [](Vector& sum, float* to) HWY_ATTR { store(sum, to); });
}

using TileFunction = void (*)(const Product&, const SplitFinish&, Cursor&);

template <class Math>
constexpr int tile_rows(int vectors) {
  // Taller tiles of integers would lengthen the build for little gain.
  const bool is_tall = Math::kFormat == Format::Floats && !FERRULE_NEON;
  // With NEON each row takes a register for its left operand.
  const int most = FERRULE_NEON && vectors > 2 ? 6 : (is_tall ? kMaxRows : 8);
  return std::min(Math::kSums / vectors, most);
}

template <class Math, int kVectors, int... kIndex>
constexpr std::array<TileFunction, kMaxRows> tiles_of(
    std::integer_sequence<int, kIndex...> /*rows*/) {
  return {&multiply_tile<Math, kIndex + 1, kVectors>...};
}

template <class Math, int... kIndex>
constexpr auto all_tiles(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{tiles_of<Math, kIndex + 1>(
      std::make_integer_sequence<int, tile_rows<Math>(kIndex + 1)>())...};
}

/// Cuts the rows into tiles that differ by at most one row: a short last tile would cost nearly as
/// much as a whole one.
struct Tiling {
  template <class Math>
  static Tiling of(const Product& product) {
    static constexpr auto kTiles =
        all_tiles<Math>(std::make_integer_sequence<int, Math::kMaxVectors>());
    const auto vectors = static_cast<int>((product.columns + kLanes - 1) / kLanes);
    const auto rows = static_cast<int>(product.rows);
    const int count = (rows + tile_rows<Math>(vectors) - 1) / tile_rows<Math>(vectors);
    return {kTiles[vectors - 1].data(), count, rows / count, rows % count};
  }

  int rows(int tile) const { return short_rows + (tile < tall_count ? 1 : 0); }
  TileFunction function(int tile) const { return functions[rows(tile) - 1]; }

  const TileFunction* functions;  // By their rows less one.
  int count;
  int short_rows;
  int tall_count;
};

// Every scheme's products, from its tiles.
void multiply_tiles(const Product& product, const Tiling& tiling);
void multiply_planes(const Product& product, const Planes& planes, const Tiling& tiling,
                     int64_t panel_words);

template <class Math>
Scheme scheme_of() {
  return {.panel_vectors = Math::kMaxVectors,
          .multiply = [](const Product& product)
                          HWY_ATTR { multiply_tiles(product, Tiling::of<Math>(product)); },
          .multiply_planes =
              [](const Product& product, const Planes& planes) HWY_ATTR {
                multiply_planes(product, planes, Tiling::of<Math>(product),
                                product.depth + (Math::kFormat == Format::Floats ? 0 : 1));
              }};
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
