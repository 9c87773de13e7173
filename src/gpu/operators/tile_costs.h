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

/// `make gpu-costs` prints rows for this from a card's results. A family must list all the tiles
/// that it uses for a precision or none, since measurements and estimates cannot be weighed against
/// each other.
inline constexpr auto kTileCosts = std::to_array<TileCost>({
    {"cuda sm_90", "product_wgmma_64x32", 77.64, 73.9, 550.7, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_64x64_deep", 90.85, 98.12, 925, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_64x64", 87, 115.4, 698.1, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_64x128", 143.2, 178.6, 1212, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_128x16", 129.7, 193.5, 278.4, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_128x32", 131.1, 201.8, 698, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_128x64", 183.7, 255.2, 1225, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_128x96", 227.6, 166.4, 1692, 1003, 0.2862},
    {"cuda sm_90", "product_wgmma_128x128", 216.4, 285.1, 2193, 1003, 0.2862},
    {"cuda sm_90", "product_64x16", 384.7, 1283, 0.0419, 2055, 0.1487},
    {"cuda sm_90", "product_32x32", 341, 1199, 5.616, 2055, 0.1487},
    {"cuda sm_90", "product_64x64", 1097, 1483, 188.3, 2055, 0.1487},
    {"cuda sm_90", "product_128x64", 2265, 2685, 768.7, 2055, 0.1487},
    {"cuda sm_90", "product_tf32_32x32", 124, 218.7, 341.4, 1176, 0.1866},
    {"cuda sm_90", "product_tf32_64x64", 267.4, 349.1, 626.4, 1176, 0.1866},
    {"cuda sm_90", "product_tf32_128x32", 310.1, 411.7, 694.3, 1176, 0.1866},
    {"cuda sm_90", "product_tf32_128x128", 909, 943.8, 3002, 1176, 0.1866},
    {"vulkan nvidia", "product_64x16", 399.6, 850.1, 0.08799, 2366, 0.2527},
    {"vulkan nvidia", "product_32x32", 352.2, 854.7, 0.04168, 2366, 0.2527},
    {"vulkan nvidia", "product_64x64", 1180, 689.3, 237, 2366, 0.2527},
    {"vulkan nvidia", "product_128x64", 2607, 1410, 1614, 2366, 0.2527},
    {"vulkan nvidia", "product_cooperative_32x32", 115.1, 298, 236.2, 2738, 0.09957},
    {"vulkan nvidia", "product_cooperative_64x64", 239.8, 443.3, 1048, 2738, 0.09957},
});

}  // namespace ferrule::gpu
