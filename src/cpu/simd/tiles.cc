// Takes a product through its tiles, in any format.
#include <algorithm>
#include <cmath>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/tiles.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/tiles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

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

/// Tiles are finished a few at a time, while they are in the cache.
constexpr int kFinishedRows = 2 * kMaxRows;
constexpr int64_t kAsideRows = kFinishedRows + kMaxRows;

/// Calls `aim(rows)` before each few tiles, and `epilogue(rows)` after them.
template <class Aim, class Conclude>
HWY_INLINE void in_batches(const Product& product, const Tiling& tiling, const SplitEpilogue& quick,
                           Cursor& at, const Aim& aim, const Conclude& epilogue) {
  Prefetcher prefetcher(product, tiling);
  for (int tile = 0; tile < tiling.count;) {
    int last = tile;
    int rows = 0;
    while (rows < kFinishedRows && last < tiling.count) rows += tiling.rows(last++);
    aim(rows);
    for (; tile < last; ++tile) {
      prefetcher.steer(at);
      tiling.function(tile)(product, quick, at);
    }
    epilogue(rows);
  }
}

/// Finishes some rows, and moves the residual past them.
HWY_INLINE void conclude_next(int64_t rows, int64_t columns, Sink sums, Epilogue& rest, Sink out) {
  apply_epilogue(rows, columns, {sums.data, sums.stride}, rest, out);
  rest.residual = rest.residual.from(rows);
}

void multiply_to_bytes(const Product& product, const Tiling& tiling, Cursor& at) {
  const Quantization& to = *product.quantization;
  HWY_ALIGN float aside[kAsideRows * kWidestTile * kLanes];
  const int64_t columns = product.columns;
  const Sink sums{aside, (columns + kLanes - 1) / kLanes * kLanes};
  const Rows<std::uint8_t> bytes{reinterpret_cast<std::uint8_t*>(aside), sums.stride};
  const bool is_direct = to.levels && columns == 4 * kLanes;
  Epilogue rest = product.epilogue;
  Rows<std::uint8_t> out = to.out;
  const auto aim = [&](int64_t rows) HWY_ATTR {
    at.out = sums;
    if (to.levels) at.bytes = is_direct ? out : bytes;
    for (int64_t r = 0; r < rows; ++r) prefetch(out[r]);
  };
  in_batches(product, tiling, SplitEpilogue({}), at, aim, [&](int64_t rows) HWY_ATTR {
    if (!to.levels) {
      conclude_next(rows, columns, sums, rest, sums);
      requantize_rows(rows, columns, {aside, sums.stride}, to.encoding, out);
    }
    const Rows<std::uint8_t> results = to.levels && !is_direct ? bytes : out;
    if (to.table != nullptr || results.data != out.data) {
      deliver_bytes(rows, columns, {results.data, results.stride}, to.table, out);
    }
    out.data = out[rows];
  });
}

/// Tiles are whole vectors wide, so they are computed aside.
void multiply_ragged(const Product& product, const Tiling& tiling, Cursor& at) {
  HWY_ALIGN float aside[kAsideRows * kWidestTile * kLanes];
  const Sink sums{aside, kWidestTile * kLanes};
  Epilogue rest = product.epilogue;
  Sink out = product.out;
  const auto aim = [&](int64_t rows) HWY_ATTR {
    at.out = sums;
    for (int64_t r = 0; product.accumulate && r < rows; ++r) {
      for_vectors(product.columns,
                  [&](int64_t c, int64_t n) HWY_ATTR { store(load(out[r] + c, n), sums[r] + c); });
    }
  };
  in_batches(product, tiling, SplitEpilogue({}), at, aim, [&](int64_t rows) HWY_ATTR {
    conclude_next(rows, product.columns, sums, rest, out);
    out.data = out[rows];
  });
}

}  // namespace

void multiply_tiles(const Product& product, const Tiling& tiling) {
  Cursor at{product.left.data, product.panel, product.out};
  if (const Quantization* quantization = product.quantization) {
    at.row_sums = quantization->row_sums;
    if (quantization->out.data != nullptr) return multiply_to_bytes(product, tiling, at);
  }
  if (product.columns % kLanes != 0) return multiply_ragged(product, tiling, at);
  const SplitEpilogue epilogue(product.epilogue);
  const auto stay = [](int64_t /*rows*/) {};
  if (epilogue.is_quick) {
    at.residual = epilogue.residual;
    return in_batches(product, tiling, epilogue, at, stay, stay);
  }
  Epilogue rest = product.epilogue;
  if (rest.before.function == Function::Identity && rest.program == nullptr) {
    at.residual = rest.residual;
    rest = {rest.after};
  }
  Sink out = product.out;
  in_batches(product, tiling, SplitEpilogue({}), at, stay, [&](int64_t rows) HWY_ATTR {
    conclude_next(rows, product.columns, out, rest, out);
    out.data = out[rows];
  });
}

void multiply_planes(const Product& product, const Planes& planes, const Tiling& tiling,
                     int64_t panel_words) {
  const SplitEpilogue nothing({});
  const int64_t panel_size = panel_words * product.columns;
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

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
