#include "gpu/operators/product_tiles.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"

namespace ferrule::gpu {
namespace {

/// The deepest step of any tile. Costs are for half of it.
constexpr int64_t kTileStep = 64;

/// Keeps a thread's loops short, as kernels must.
constexpr int64_t kMostTileSteps = 1024;

int64_t steps_over(int64_t depth) { return std::max<int64_t>(ceil_divide(depth, kTileStep), 1); }

}  // namespace

bool uses_tile(const Driver& driver, const Tile& tile) {
  const bool is_outdone = std::string_view(tile.variant).starts_with("product_f16") &&
                          driver.has("product_wgmma_64x64");
  return driver.has(tile.variant) && !is_outdone;
}

bool has_tiles(const Driver& driver, Precision factors) {
  return std::ranges::any_of(kTiles, [&](const Tile& tile) {
    return tile.factors == factors && driver.has(tile.variant);
  });
}

Precision factors_for(const Lowering& lowering) {
  const Precision asked = lowering.precision();
  return has_tiles(lowering.driver(), asked) ? asked : Precision::Float32;
}

TileCost cost_of(const Tile& tile, std::string_view family, std::span<const TileCost> table) {
  constexpr double kCyclesPerResult = 0.25;
  TileCost best{.variant = tile.variant,
                .busy = static_cast<double>(tile.busy_cycles),
                .lone = static_cast<double>(tile.lone_cycles),
                .ends = 150 + (kCyclesPerResult * tile.rows * tile.columns),
                .split = 4000,
                .addend = kCyclesPerResult};
  for (const TileCost& row : table) {
    const bool applies = row.variant == tile.variant && family.starts_with(row.family);
    if (applies && row.family.size() > best.family.size()) best = row;
  }
  return best;
}

double estimated_time(const ProductSizes& sizes, const Tiling& tiling, const TileCost& cost,
                      int64_t multiprocessors) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t steps = steps_over(tiling.split_depth);
  const int64_t splits = ceil_divide(steps_over(sizes.depth), steps);
  const int64_t groups = sizes.matrices * ceil_divide(sizes.rows, tiling.tile->rows) *
                         ceil_divide(sizes.columns, tiling.tile->columns) * splits;
  const double busy =
      real(ceil_divide(groups, multiprocessors)) * ((real(2 * steps) * cost.busy) + cost.ends);
  const double time = std::max(busy, (real(2 * steps) * cost.lone) + cost.ends);
  if (splits == 1) return time;
  const double addends = real(sizes.matrices * sizes.rows * sizes.columns) * real(splits);
  return time + cost.split + (cost.addend * addends / real(multiprocessors));
}

Tiling choose_tiling(const Driver& driver, Precision factors, const ProductSizes& sizes) {
  const int64_t multiprocessors = std::max<int64_t>(driver.limits().compute_units, 1);
  const std::string family = driver.family();
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : kTiles) {
    if (tile.factors != factors || !uses_tile(driver, tile)) continue;
    const TileCost cost = cost_of(tile, family);
    for (const int64_t parts : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      const int64_t steps = std::min(ceil_divide(steps_over(sizes.depth), parts), kMostTileSteps);
      const Tiling tiling{&tile, steps * kTileStep};
      const double time = estimated_time(sizes, tiling, cost, multiprocessors);
      if (time < least) {
        best = tiling;
        least = time;
      }
    }
  }
  if (best.tile == nullptr) unsupported("{} has no kernel for products", driver.name());
  return best;
}

}  // namespace ferrule::gpu
