#include "gpu/product_tiles.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"

namespace ferrule::gpu {
namespace {

constexpr int64_t kTileStep = 32;

/// Keeps a thread's loops short, as kernels must.
constexpr int64_t kMostTileSteps = 2048;

double estimated_cycles(const Tile& tile, const ProductSizes& sizes, int64_t steps, int64_t splits,
                        int64_t multiprocessors) {
  constexpr double kStartCycles = 150;
  constexpr double kCyclesPerResult = 0.25;
  constexpr double kLaunchCycles = 4000;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t groups = sizes.matrices * ceil_divide(sizes.rows, tile.rows) *
                         ceil_divide(sizes.columns, tile.columns) * splits;
  const double ends = kStartCycles + (kCyclesPerResult * tile.rows * tile.columns);
  const double busy =
      real(ceil_divide(groups, multiprocessors)) * (real(steps * tile.busy_cycles) + ends);
  const double cycles = std::max(busy, real(steps * tile.lone_cycles) + ends);
  if (splits == 1) return cycles;
  const double results = real(sizes.matrices * sizes.rows * sizes.columns) * real(splits);
  return cycles + kLaunchCycles + (kCyclesPerResult * results / real(multiprocessors));
}

}  // namespace

Precision factors_for(const Lowering& lowering) {
  const auto serves = [&](const Tile& tile) {
    return tile.factors == lowering.precision() && lowering.driver().has(tile.variant);
  };
  return std::ranges::any_of(kTiles, serves) ? lowering.precision() : Precision::Float32;
}

Tiling choose_tiling(const Driver& driver, Precision factors, const ProductSizes& sizes) {
  const int64_t multiprocessors = std::max<int64_t>(driver.limits().compute_units, 1);
  const int64_t all_steps = std::max<int64_t>(ceil_divide(sizes.depth, kTileStep), 1);
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : kTiles) {
    if (tile.factors != factors || !driver.has(tile.variant)) continue;
    for (const int64_t parts : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      const int64_t steps = std::min(ceil_divide(all_steps, parts), kMostTileSteps);
      const double cycles =
          estimated_cycles(tile, sizes, steps, ceil_divide(all_steps, steps), multiprocessors);
      if (cycles < least) {
        best = {&tile, steps * kTileStep};
        least = cycles;
      }
    }
  }
  if (best.tile == nullptr) unsupported("{} has no kernel for products", driver.name());
  return best;
}

}  // namespace ferrule::gpu
