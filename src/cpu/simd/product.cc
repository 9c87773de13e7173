// The matrix product that convolutions, linear layers and attention all come down to.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/simd/prefetch.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
#if FERRULE_NEON
#include "cpu/simd/neon.h"
#endif
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
constexpr int kMaxRows = 12;

/// A prefetch about every dozen cycles is all that memory can serve.
constexpr int64_t kStepsPerPrefetch = HWY_TARGET == HWY_AVX3 ? 1 : 2;

/// The most that is fetched at once. Intel's processors take cache lines in pairs.
constexpr float kPrefetchedBytes = (FERRULE_NEON ? 1 : 2) * kLineBytes;

/// A tile's sums take three quarters of the registers. With NEON each row takes one more for its
/// left operand, and two are kept for the weights.
constexpr int tile_rows(int vectors) {
  if (FERRULE_NEON) return vectors > 2 ? 6 : 8;
  return std::min(kRegisters * 3 / 4 / vectors, kMaxRows);
}

/// Where a run of tiles has got to.
struct Cursor {
  const float* left;
  const float* panel;
  Sink out;
  Source residual;
  const char* upcoming;
  int64_t upcoming_step;  // Bytes per step of the depth.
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

#if FERRULE_NEON
template <int kRows, int kVectors>
HWY_INLINE void sum_over_depth(const Product& product, Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
  add_products_by_lane({at.left, product.left.row_stride, product.left.column_stride},
                       product.depth, at.panel, at.upcoming, at.upcoming_step, sums);
  at.left += kRows * product.left.row_stride;
  at.upcoming += at.upcoming_step * product.depth;
}
#else
template <int kRows, int kVectors>
HWY_INLINE void sum_over_depth(const Product& product, Cursor& at,
                               Vector (&sums)[kRows][kVectors]) {
  // x86 reaches three rows from one pointer: base, base + stride and base + 2 * stride.
  constexpr int kGroups = (kRows + 2) / 3;
  const int64_t row_stride = product.left.row_stride;
  const int64_t step = product.left.column_stride;
  const float* groups[kGroups];
  FERRULE_UNROLL
  for (int64_t g = 0; g < kGroups; ++g) groups[g] = at.left + (3 * g * row_stride);
  at.left += kRows * row_stride;

  const char* upcoming = at.upcoming;
  const int64_t upcoming_step = at.upcoming_step;
  at.upcoming += upcoming_step * product.depth;
  const float* weights = at.panel;
  const auto add_products = [&](int64_t ahead) HWY_ATTR {
    Vector right[kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      right[v] = load(weights + (((ahead * kVectors) + v) * kLanes));
    }
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector left = splat((groups[r / 3] + ahead)[(r % 3) * row_stride]);
      FERRULE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fused(left, right[v], sums[r][v]);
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
  constexpr int64_t kUnrolled = 2 * kStepsPerPrefetch;
  const bool would_skip = kStepsPerPrefetch * upcoming_step > kLineBytes;
  const int64_t rounds = step == 1 && !would_skip ? product.depth / kUnrolled : 0;
  const float* const end = weights + (product.depth * kVectors * kLanes);
  const float* const last = weights + (rounds * kUnrolled * kVectors * kLanes);
  while (weights != last) {
    FERRULE_UNROLL
    for (int64_t ahead = 0; ahead < kUnrolled; ++ahead) {
      if (ahead % kStepsPerPrefetch == 0) fetch(kStepsPerPrefetch);
      add_products(ahead);
    }
    move_on(kUnrolled, kUnrolled);
  }
  while (weights != end) {
    if (kStepsPerPrefetch == 1 && would_skip) prefetch_far(upcoming + kLineBytes);
    fetch(1);
    add_products(0);
    move_on(1, step);
  }
}
#endif

/// Computes a tile, and moves the cursor to the one below it.
template <int kRows, int kVectors>
HWY_FLATTEN void multiply_tile(const Product& product, const SplitFinish& finish, Cursor& at) {
  Vector sums[kRows][kVectors];
  if (product.accumulate) {
    for_sums(sums, at.out, [](Vector& sum, const float* out) HWY_ATTR { sum = load(out); });
  } else {
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector start = product.bias != nullptr ? load(product.bias + (v * kLanes)) : zeros();
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = start;
    }
  }
  // Layers have a bias, and their results go far. The others' stay in scratch memory.
  const auto fetch = [](Vector& /*sum*/, const float* at) HWY_ATTR { prefetch(at); };
  if (product.bias != nullptr && !product.accumulate) for_sums(sums, at.out, fetch);
  if (at.residual.data != nullptr) for_sums(sums, at.residual, fetch);

  sum_over_depth(product, at, sums);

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
  for_sums(sums, at.out, [](Vector& sum, float* out) HWY_ATTR { store(sum, out); });
  at.out.data = at.out[kRows];
}

using TileFunction = void (*)(const Product&, const SplitFinish&, Cursor&);

template <int kVectors, int... kIndex>
constexpr std::array<TileFunction, kMaxRows> tiles_of(
    std::integer_sequence<int, kIndex...> /*rows*/) {
  return {&multiply_tile<kIndex + 1, kVectors>...};
}

template <int... kIndex>
constexpr auto all_tiles(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{
      tiles_of<kIndex + 1>(std::make_integer_sequence<int, tile_rows(kIndex + 1)>())...};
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
        tall_count(static_cast<int>(product.rows) % count) {}

  int rows(int tile) const { return short_rows + (tile < tall_count ? 1 : 0); }
  TileFunction function(int tile) const { return kTiles[vectors - 1][rows(tile) - 1]; }

  int vectors;
  int count;
  int short_rows;
  int tall_count;
};

/// The bytes to prefetch per step of the depth, for so many floats to arrive within so many tiles.
/// A longer step than one fetch covers would skip some.
int64_t prefetch_step(int64_t floats, int64_t tiles, int64_t depth) {
  const auto bytes = static_cast<float>(floats * sizeof(float));
  return static_cast<int64_t>(std::min(kPrefetchedBytes / kStepsPerPrefetch,
                                       std::ceil(bytes / static_cast<float>(tiles * depth))));
}

/// Has the tiles fetch the upcoming stretches of memory one after the other, at an even pace.
class Prefetcher {
 public:
  Prefetcher(const Product& product, const Tiling& tiling) : left_(product.upcoming) {
    int64_t total = 0;
    for (const Upcoming& stretch : left_) total += stretch.size;
    const int64_t tiles = std::max<int64_t>(tiling.count + 1 - std::ssize(left_), 1);
    step_ = prefetch_step(total, tiles, product.depth);
  }

  void steer(Cursor& at) {
    if (at.upcoming < end_) return;
    if (left_.empty()) {
      at.upcoming = reinterpret_cast<const char*>(at.panel);
      at.upcoming_step = 0;
      end_ = at.upcoming + 1;
      return;
    }
    at.upcoming = reinterpret_cast<const char*>(left_.front().data);
    at.upcoming_step = step_;
    end_ = at.upcoming + (left_.front().size * sizeof(float));
    left_ = left_.subspan(1);
  }

 private:
  std::span<const Upcoming> left_;
  int64_t step_;
  const char* end_ = nullptr;
};

void multiply(const Product& product) {
  const Tiling tiling(product);
  const SplitFinish finish(product.finish);
  const bool is_ragged = product.columns % kLanes != 0;
  Prefetcher prefetcher(product, tiling);
  Cursor at{product.left.data, product.panel, product.out};
  if (finish.is_quick && !is_ragged) {
    at.residual = finish.residual;
    for (int tile = 0; tile < tiling.count; ++tile) {
      prefetcher.steer(at);
      tiling.function(tile)(product, finish, at);
    }
    return;
  }
  // Tiles are finished a few at a time, while they are in the cache. A ragged one is computed
  // aside.
  const int least_rows = is_ragged ? 1 : 2 * kMaxRows;
  HWY_ALIGN float aside[kMaxRows * kMaxVectors * kLanes];
  if (is_ragged && product.accumulate) std::fill_n(aside, std::size(aside), 0.0F);
  const SplitFinish nothing({});
  Finish rest = product.finish;
  if (!is_ragged && rest.before.kind == Activation::Kind::Identity) {
    at.residual = rest.residual;
    rest = {rest.after};
  }
  Sink out = product.out;
  for (int tile = 0; tile < tiling.count;) {
    const Sink sums = is_ragged ? Sink{aside, kMaxVectors * kLanes} : out;
    if (is_ragged && product.accumulate) {
      finish_rows(tiling.rows(tile), product.columns, {out.data, out.stride}, {}, sums);
    }
    at.out = sums;
    int rows = 0;
    for (; rows < least_rows && tile < tiling.count; rows += tiling.rows(tile++)) {
      prefetcher.steer(at);
      tiling.function(tile)(product, nothing, at);
    }
    finish_rows(rows, product.columns, {sums.data, sums.stride}, rest, out);
    rest.residual = rest.residual.from(rows);
    out = out.from(rows);
  }
}

void multiply_planes(const Product& product, const Planes& planes) {
  const Tiling tiling(product);
  const SplitFinish nothing({});
  const int64_t panel_size = product.depth * product.columns;
  // Each panel is fetched during all the planes that share the one before it.
  for (std::span<const Planes::Plane> left = planes.order; !left.empty();) {
    const int64_t panel = left.front().panel;
    int64_t sharing = 1;
    while (sharing < std::ssize(left) && left[sharing].panel == panel) ++sharing;
    Cursor at{.panel = product.panel + (panel * panel_size)};
    at.upcoming = reinterpret_cast<const char*>(sharing < std::ssize(left) ? at.panel + panel_size
                                                                           : planes.next_panel);
    at.upcoming_step = prefetch_step(panel_size, sharing * tiling.count, product.depth);
    for (const Planes::Plane& plane : left.first(sharing)) {
      at.left = product.left.data + (plane.data * planes.left_stride);
      at.out = product.out.from(0, plane.data * planes.out_stride);
      for (int tile = 0; tile < tiling.count; ++tile) tiling.function(tile)(product, nothing, at);
    }
    left = left.subspan(sharing);
  }
}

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
  finish_rows(1, kPanelsAtOnce * kWidth, {product.out.data}, product.finish, product.out);
}

void multiply_panels(const Product& product) {
  // Only a matrix of many panels comes here, and those are of the two widest kinds.
  product.columns == kMaxVectors* kLanes ? multiply_panels_of<kMaxVectors>(product)
                                         : multiply_panels_of<kMaxVectors - 1>(product);
}

/// Each sum is a vector's lane, and so many vectors are summed side by side.
template <int kVectors>
HWY_INLINE void blend_rows(int64_t depth, int64_t last_lanes, const float* row, Source right,
                           float* out) {
  Vector sums[kVectors];
  FERRULE_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = zeros();
  const auto lanes = [&](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
  for (int64_t k = 0; k < depth; ++k) {
    FERRULE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = fused(row[k], load(right[k] + (v * kLanes), lanes(v)), sums[v]);
    }
  }
  FERRULE_UNROLL
  for (int v = 0; v < kVectors; ++v) store(sums[v], out + (v * kLanes), lanes(v));
}

template <int kCount>
HWY_INLINE void dot_columns(int64_t depth, const float* row, Source columns, float* out) {
  Vector sums[kCount];
  FERRULE_UNROLL
  for (int c = 0; c < kCount; ++c) sums[c] = zeros();
  for_vectors(depth, [&](int64_t k, int64_t n) HWY_ATTR {
    const Vector left = load(row + k, n);
    FERRULE_UNROLL
    for (int c = 0; c < kCount; ++c) sums[c] = fused(left, load(columns[c] + k, n), sums[c]);
  });
  FERRULE_UNROLL
  for (int c = 0; c < kCount; ++c) out[c] = hn::GetLane(hn::SumOfLanes(Floats(), sums[c]));
}

HWY_FLATTEN void multiply_row(int64_t depth, int64_t columns, const float* row, Left right,
                              float* out) {
  constexpr int kTogether = 4;
  int64_t c = 0;
  if (right.row_stride == 1) {
    const Source in{right.data, right.column_stride};
    for (; c + kTogether <= columns; c += kTogether)
      dot_columns<kTogether>(depth, row, in.from(c), out + c);
    for (; c < columns; ++c) dot_columns<1>(depth, row, in.from(c), out + c);
    return;
  }
  const Source in{right.data, right.row_stride};
  for (; c + (kTogether * kLanes) <= columns; c += kTogether * kLanes) {
    blend_rows<kTogether>(depth, kLanes, row, in.from(0, c), out + c);
  }
  for (; c < columns; c += kLanes) blend_rows<1>(depth, columns - c, row, in.from(0, c), out + c);
}

}  // namespace

void add_products(Routines& routines) {
  routines.multiply = multiply;
  routines.multiply_panels = multiply_panels;
  routines.multiply_row = multiply_row;
  routines.multiply_planes = multiply_planes;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
