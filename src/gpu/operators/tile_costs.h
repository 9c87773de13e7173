#pragma once

#include <array>
#include <string_view>

namespace ferrule::gpu {

/// The nanoseconds that one tile of products takes on one family of cards.
struct TileCost {
  std::string_view family;  ///< The start of a `Driver::family`, such as "cuda sm_90" or "cuda".
  std::string_view variant;

  double busy;    ///< For 32 of the depth, for each group when a multiprocessor has several.
  double lone;    ///< The same for a group that is alone there.
  double ends;    ///< For a group's start and its stores.
  double split;   ///< For the launch that adds up split sums.
  double addend;  ///< For each of their parts, on one multiprocessor.
};

/// `make gpu-costs` prints rows for this from a card's results. A family must list all of its tiles
/// for a precision or none, since measurements and estimates cannot be weighed against each other.
inline constexpr auto kTileCosts = std::to_array<TileCost>({
    {"cuda sm_90", "product_f16_32x32", 57.09, 80.15, 424, 420.4, 0.2862},
    {"cuda sm_90", "product_f16_64x64", 114.8, 146.3, 744.9, 420.4, 0.2862},
    {"cuda sm_90", "product_f16_128x32", 137.9, 184.2, 895.5, 420.4, 0.2862},
    {"cuda sm_90", "product_f16_128x64", 203.7, 266.6, 1695, 420.4, 0.2862},
    {"cuda sm_90", "product_f16_128x128", 402.6, 381.8, 2636, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_64x32", 75.16, 72.32, 662, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_64x64", 87, 89.98, 1100, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_64x64s", 94.87, 119.2, 729, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_64x128", 146.3, 180.5, 1336, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x16", 127.6, 211, 556.7, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x32", 138.4, 215.4, 830.1, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x64", 191.8, 287.5, 1395, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x64s", 159.6, 184.4, 1488, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x96", 232.6, 162.8, 1916, 420.4, 0.2862},
    {"cuda sm_90", "product_wgmma_128x128", 209.5, 273, 2392, 420.4, 0.2862},
});

}  // namespace ferrule::gpu
