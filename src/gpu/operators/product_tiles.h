#pragma once

#include <array>
#include <span>
#include <string_view>

#include "gpu/kernel.h"
#include "gpu/operators/tile_costs.h"

// The tiles that products are cut into, and the rule that picks one.
namespace ferrule::gpu {

struct Tile {
  const char* variant;
  Precision factors;
  int rows;
  int columns;

  /// `TileCost`'s, for a card that tile_costs.h does not list. They are a multiprocessor's cycles,
  /// estimated from the instructions or from an H100's times, and count as nanoseconds.
  int busy_cycles;
  int lone_cycles;
};

inline constexpr auto kTiles = std::to_array<Tile>({
    {"product_64x16", Precision::Float32, 64, 16, 460, 1000},
    {"product_32x32", Precision::Float32, 32, 32, 420, 1000},
    {"product_64x64", Precision::Float32, 64, 64, 1370, 1600},
    {"product_128x64", Precision::Float32, 128, 64, 2470, 2700},
    {"product_tf32_32x32", Precision::Tf32, 32, 32, 240, 360},
    {"product_tf32_64x64", Precision::Tf32, 64, 64, 440, 600},
    {"product_tf32_128x32", Precision::Tf32, 128, 32, 530, 700},
    {"product_tf32_128x128", Precision::Tf32, 128, 128, 1500, 1520},
    {"product_f16_32x32", Precision::Float16, 32, 32, 120, 180},
    {"product_f16_64x64", Precision::Float16, 64, 64, 220, 300},
    {"product_f16_128x32", Precision::Float16, 128, 32, 260, 350},
    {"product_f16_128x64", Precision::Float16, 128, 64, 390, 500},
    {"product_f16_128x128", Precision::Float16, 128, 128, 800, 760},
    {"product_wgmma_64x32", Precision::Float16, 64, 32, 160, 150},
    {"product_wgmma_64x64_deep", Precision::Float16, 64, 64, 180, 200},
    {"product_wgmma_64x64", Precision::Float16, 64, 64, 170, 230},
    {"product_wgmma_64x128", Precision::Float16, 64, 128, 290, 360},
    {"product_wgmma_128x16", Precision::Float16, 128, 16, 260, 390},
    {"product_wgmma_128x32", Precision::Float16, 128, 32, 260, 400},
    {"product_wgmma_128x64", Precision::Float16, 128, 64, 370, 510},
    {"product_wgmma_128x96", Precision::Float16, 128, 96, 460, 330},
    {"product_wgmma_128x128", Precision::Float16, 128, 128, 430, 570},
    {"product_cooperative_32x32", Precision::Float16, 32, 32, 200, 650},
    {"product_cooperative_64x64", Precision::Float16, 64, 64, 360, 800},
});

/// Whether the device has it, and has nothing better of its kind.
bool uses_tile(const Driver& driver, const Tile& tile);

bool has_tiles(const Driver& driver, Precision factors);

/// The precision that the load asks for if the device has a tile for it, and otherwise Float32.
Precision factors_for(const Lowering& lowering);

struct ProductSizes {
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct Tiling {
  const Tile* tile;
  int64_t split_depth;  ///< The part of the depth that one group sums: a multiple of 64.
};

/// The tile's costs on cards of this `Driver::family`: those of the row whose family is the longest
/// start of it, or else the tile's own estimates.
TileCost cost_of(const Tile& tile, std::string_view family,
                 std::span<const TileCost> table = kTileCosts);

/// In nanoseconds, apart from what any launch takes.
double estimated_time(const ProductSizes& sizes, const Tiling& tiling, const TileCost& cost,
                      int64_t multiprocessors);

/// The quickest way by `estimated_time`, among the device's tiles for these factors. It depends on
/// nothing but its arguments, so a product has the same bits in every run.
Tiling choose_tiling(const Driver& driver, Precision factors, const ProductSizes& sizes);

}  // namespace ferrule::gpu
