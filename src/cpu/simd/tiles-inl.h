// The register tiles that every matrix product comes down to. Highway includes it once per
// instruction set.
//
// They take the arithmetic as a class, `Math`, which has:
//   kFormat, and kSums and kMaxVectors for the sums of a tile and its width, in registers;
//   `add(sum, left, right)` for one word of the depth;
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

/// Integers take more registers on their way to the sums.
inline constexpr int kWidestWithoutDots = kRegisters == 32 ? 4 : 2;
inline constexpr int kIntegerSums = FERRULE_NEON ? 16 : kRegisters * 3 / 4;

/// A prefetch about every dozen cycles is all that memory can serve.
inline constexpr int64_t kStepsPerPrefetch = HWY_TARGET == HWY_AVX3 ? 1 : 2;

/// The most that is fetched at once. Intel's processors take cache lines in pairs.
inline constexpr float kPrefetchedBytes = (FERRULE_NEON ? 1 : 2) * kLineBytes;

/// Where a run of tiles has got to.
struct Cursor {
  const float* left;
  const float* panel;
  Sink out;
  Source residual;
  const char* upcoming;
  int64_t upcoming_step;  // Bytes per step of the depth.
  const std::int32_t* row_sums;

  /// Where a tile goes if it becomes bytes. Unless a row is a whole vector, there are no gaps.
  Rows<std::uint8_t> bytes;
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

/// `start` for sums that are floats.
template <class Sums>
HWY_INLINE void start_floats(const Product& product, const Cursor& at, Sums& sums) {
  if (product.accumulate) {
    for_sums(sums, at.out, [](Vector& sum, const float* out) HWY_ATTR { sum = load(out); });
    return;
  }
  fill_rows(sums, [&](int64_t column) HWY_ATTR {
    return product.bias != nullptr ? load(product.bias + column) : zeros();
  });
}

/// Where a tile reads. x86 reaches three rows from one pointer: base, base + stride and
/// base + 2 * stride. No lambda may capture the sums, or GCC may keep them in memory.
template <class Math, int kRows, int kVectors>
struct TileReader {
  static constexpr int kGroups = (kRows + 2) / 3;

  HWY_INLINE TileReader(const Product& product, const Cursor& at)
      : row_stride(product.left.row_stride), weights(at.panel) {
    FERRULE_UNROLL
    for (int64_t g = 0; g < kGroups; ++g) groups[g] = at.left + (3 * g * row_stride);
  }

  HWY_INLINE void add_products(int64_t ahead, Vector (&sums)[kRows][kVectors]) const {
    Vector right[kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      right[v] = load(weights + (((ahead * kVectors) + v) * kLanes));
    }
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector left = splat((groups[r / 3] + ahead)[(r % 3) * row_stride]);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) Math::add(sums[r][v], left, right[v]);
    }
  }

  HWY_INLINE void move_on(int64_t steps, int64_t left_distance) {
    FERRULE_UNROLL
    for (int g = 0; g < kGroups; ++g) advance(groups[g], left_distance);
    weights += steps * kVectors * kLanes;
  }

  const float* groups[kGroups];
  int64_t row_stride;
  const float* weights;
};

template <class Math, int kRows, int kVectors>
HWY_INLINE void sum_over_depth(const Product& product, const Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
  TileReader<Math, kRows, kVectors> reader(product, at);
  const int64_t step = product.left.column_stride;
  const char* upcoming = at.upcoming;
  const int64_t upcoming_step = at.upcoming_step;
  const auto fetch = [&](int64_t steps) {
    prefetch_far(upcoming);
    upcoming += steps * upcoming_step;
  };

  // A processor that decodes four instructions a cycle has no room for a loop's upkeep at each
  // step. But a product of few rows waits for memory anyway, and on AMD's that is a third slower if
  // the prefetches skip lines.
  constexpr int64_t kUnrolled = 2 * kStepsPerPrefetch;
  const bool would_skip = kStepsPerPrefetch * upcoming_step > kLineBytes;
  const int64_t rounds = step == 1 && !would_skip ? product.depth / kUnrolled : 0;
  const float* const end = at.panel + (product.depth * kVectors * kLanes);
  const float* const last = at.panel + (rounds * kUnrolled * kVectors * kLanes);
  while (reader.weights != last) {
    FERRULE_UNROLL
    for (int64_t ahead = 0; ahead < kUnrolled; ++ahead) {
      if (ahead % kStepsPerPrefetch == 0) fetch(kStepsPerPrefetch);
      reader.add_products(ahead, sums);
    }
    reader.move_on(kUnrolled, kUnrolled);
  }
  while (reader.weights != end) {
    if (kStepsPerPrefetch == 1 && would_skip) prefetch_far(upcoming + kLineBytes);
    fetch(1);
    reader.add_products(0, sums);
    reader.move_on(1, step);
  }
}

/// Computes a tile, and moves the cursor to the one below it.
template <class Math, int kRows, int kVectors>
HWY_FLATTEN void multiply_tile(const Product& product, const SplitEpilogue& epilogue, Cursor& at) {
  Vector sums[kRows][kVectors];
  Math::start(product, at, sums);
  // Layers have a bias, and their results go far. The others' stay in scratch memory.
  const auto fetch = [](Vector& /*sum*/, const float* at) HWY_ATTR { prefetch(at); };
  if (product.bias != nullptr && !product.accumulate && at.bytes.data == nullptr)
    for_sums(sums, at.out, fetch);
  if (at.residual.data != nullptr) for_sums(sums, at.residual, fetch);

  if constexpr (requires { Math::add_all(product, at, sums); }) {
    Math::add_all(product, at, sums);
  } else {
    sum_over_depth<Math>(product, at, sums);
  }
  Math::conclude(product, at, sums);
  at.left += kRows * product.left.row_stride;
  at.upcoming += at.upcoming_step * product.depth;
  if constexpr (requires { Math::encode(product, sums, at.bytes); }) {
    if (at.bytes.data != nullptr) {
      Math::encode(product, sums, at.bytes);
      at.bytes.data = at.bytes[kRows];
      return;
    }
  }
  const Sink out = std::exchange(at.out, {at.out[kRows], at.out.stride});

  if (at.residual.data != nullptr) {
    for_sums(sums, at.residual, [](Vector& sum, const float* in) HWY_ATTR { sum += load(in); });
    at.residual.data = at.residual[kRows];
  }
  if (epilogue.clips) {
    FERRULE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = epilogue.clip(sums[i / kVectors][i % kVectors]);
    }
  }
  for_sums(sums, out, [](Vector& sum, float* to) HWY_ATTR { store(sum, to); });
}

using TileFunction = void (*)(const Product&, const SplitEpilogue&, Cursor&);

template <class Math>
constexpr int tile_rows(int vectors) {
  // Taller tiles of integers would lengthen the build for little gain.
  const bool is_tall = Math::kFormat == Format::Floats && !FERRULE_NEON;
  // With NEON each row takes a register for its left operand.
  const int most = (FERRULE_NEON && vectors > 2) || Math::kFormat == Format::Blocks
                       ? 6
                       : (is_tall ? kMaxRows : 8);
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
                                product.depth + trailing_words(Math::kFormat));
              }};
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
