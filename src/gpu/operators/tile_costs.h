#pragma once

#include <initializer_list>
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
inline constexpr std::initializer_list<TileCost> kTileCosts = {};

}  // namespace ferrule::gpu
