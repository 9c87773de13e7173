// The matrix product that convolutions, linear layers and attention all come down to.
#include <algorithm>
#include <utility>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
constexpr int kMaxRows = 12;

/// A tile's sums take three quarters of the registers.
constexpr int tile_rows(int vectors) { return std::min(kRegisters * 3 / 4 / vectors, kMaxRows); }

/// Where a run of tiles has got to.
struct Cursor {
  const float* left;
  const float* panel;
  Sink out;
  Source residual;
  const char* upcoming;
  int64_t upcoming_step;  // Bytes per step of the depth.
};

/// Hides where a pointer came from, so that the compiler keeps it in one register and does not
/// spend another on each row's offset.
HWY_INLINE void pin([[maybe_unused]] const float*& pointer) {
#if defined(__GNUC__)
  asm("" : "+r"(pointer));
#endif
}

template <int kRows, int kVectors>
HWY_INLINE void sum_over_depth(const Product& product, Cursor& at, Vector (&sums)[kRows][kVectors]) {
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
  const float* const end = weights + (product.depth * kVectors * kLanes);
  do {
    Vector right[kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) right[v] = load(weights + (v * kLanes));
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += upcoming_step;
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector left = splat(groups[r / 3][(r % 3) * row_stride]);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fused(left, right[v], sums[r][v]);
    }
    FERRULE_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      groups[g] += step;
      pin(groups[g]);
    }
    weights += kVectors * kLanes;
  } while (weights != end);
  at.upcoming = upcoming;
}

/// Computes `count` tiles, one below the other, and moves the cursor past them.
template <int kRows, int kVectors>
void multiply_tiles(const Product& product, const SplitFinish& finish, int count, Cursor& at) {
  for (; count > 0; --count) {
    Vector sums[kRows][kVectors];
    const auto for_sums = [&](const auto& visit) HWY_ATTR __attribute__((always_inline)) {
      FERRULE_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        FERRULE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kLanes);
      }
    };
    const Sink out = at.out;
    const Source residual = at.residual;
    if (product.accumulate) {
      for_sums([&](Vector& sum, int64_t r, int64_t c) HWY_ATTR { sum = load(out[r] + c); });
    } else if (const float* bias = product.bias) {
      for_sums([&](Vector& sum, int64_t r, int64_t c) HWY_ATTR {
        sum = load(bias + c);
        __builtin_prefetch(out[r] + c, 1);
      });
    } else {
      for_sums([&](Vector& sum, int64_t, int64_t) HWY_ATTR { sum = zeros(); });
    }
    if (residual.data != nullptr) {
      for_sums([&](Vector&, int64_t r, int64_t c) HWY_ATTR { hwy::Prefetch(residual[r] + c); });
    }

    sum_over_depth(product, at, sums);

    if (residual.data != nullptr) {
      for_sums([&](Vector& sum, int64_t r, int64_t c) HWY_ATTR { sum += load(residual[r] + c); });
    }
    if (finish.clips) {
      for_sums([&](Vector& sum, int64_t, int64_t) HWY_ATTR { sum = finish.clip(sum); });
    }
    for_sums([&](Vector& sum, int64_t r, int64_t c) HWY_ATTR { store(sum, out[r] + c); });
    at.left += kRows * product.left.row_stride;
    at.out = out.from(kRows);
    at.residual = residual.from(kRows);
  }
}

using TileFunction = void (*)(const Product&, const SplitFinish&, int, Cursor&);

template <int kVectors, int... kIndex>
constexpr std::array<TileFunction, kMaxRows> tiles_of(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {&multiply_tiles<kIndex + 1, kVectors>...};
}

template <int... kIndex>
constexpr auto all_tiles(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{tiles_of<kIndex + 1>(std::make_integer_sequence<int, tile_rows(kIndex + 1)>())...};
}

/// By vectors and rows, each less one.
constexpr auto kTiles = all_tiles(std::make_integer_sequence<int, kMaxVectors>());

/// Cuts the rows into tiles that differ by at most one row: a short last tile would cost nearly as
/// much as a whole one.
struct Tiling {
  explicit Tiling(const Product& product)
      : vectors(static_cast<int>((product.columns + kLanes - 1) / kLanes)),
        count((static_cast<int>(product.rows) + tile_rows(vectors) - 1) / tile_rows(vectors)),
        short_rows(static_cast<int>(product.rows) / count),
        tall_count(static_cast<int>(product.rows) % count),
        upcoming_step(std::min<int>(64, ((vectors * kLanes * sizeof(float)) + count - 1) / count)) {
  }

  TileFunction function(int rows) const { return kTiles[vectors - 1][rows - 1]; }

  void run(const Product& product, const SplitFinish& finish, Cursor& at) const {
    if (tall_count > 0) function(short_rows + 1)(product, finish, tall_count, at);
    function(short_rows)(product, finish, count - tall_count, at);
  }

  Cursor start(const float* left, const float* panel, Sink out, const float* upcoming) const {
    return {left,
            panel,
            out,
            {},
            reinterpret_cast<const char*>(upcoming != nullptr ? upcoming : panel),
            upcoming != nullptr ? upcoming_step : 0};
  }

  int vectors;
  int count;
  int short_rows;
  int tall_count;
  int upcoming_step;
};

void multiply(const Product& product) {
  const Tiling tiling(product);
  const SplitFinish finish(product.finish);
  const bool is_ragged = product.columns % kLanes != 0;
  Cursor at = tiling.start(product.left.data, product.panel, product.out, product.upcoming);
  if (finish.is_quick && !is_ragged) {
    at.residual = finish.residual;
    tiling.run(product, finish, at);
    return;
  }
  // Each tile is finished while it is in the cache. A ragged one is computed aside.
  HWY_ALIGN float aside[kMaxRows * kMaxVectors * kLanes];
  if (is_ragged && product.accumulate) std::fill_n(aside, std::size(aside), 0.0F);
  const SplitFinish nothing({});
  int64_t row = 0;
  for (int tile = 0; tile < tiling.count; ++tile) {
    const int rows = tiling.short_rows + (tile < tiling.tall_count ? 1 : 0);
    const Sink out = product.out.from(row);
    const Sink sums = is_ragged ? Sink{aside, kMaxVectors * kLanes} : out;
    if (is_ragged && product.accumulate) {
      finish_rows(rows, product.columns, {out.data, out.stride}, {}, sums);
    }
    at.out = sums;
    tiling.function(rows)(product, nothing, 1, at);
    finish_rows(rows, product.columns, {sums.data, sums.stride}, product.finish.from(row), out);
    row += rows;
  }
}

void multiply_planes(const Product& product, const Planes& planes) {
  const Tiling tiling(product);
  const SplitFinish nothing({});
  const int64_t panel_size = product.depth * product.columns;
  for (std::size_t i = 0; i < planes.order.size(); ++i) {
    const auto [data, panel] = planes.order[i];
    const float* upcoming = i + 1 < planes.order.size()
                                ? product.panel + (planes.order[i + 1].panel * panel_size)
                                : product.upcoming;
    Cursor at = tiling.start(product.left.data + (data * planes.left_stride),
                             product.panel + (panel * panel_size),
                             product.out.from(0, data * planes.out_stride), upcoming);
    tiling.run(product, nothing, at);
  }
}

}  // namespace

void add_products(Routines& routines) {
  routines.multiply = multiply;
  routines.multiply_planes = multiply_planes;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
