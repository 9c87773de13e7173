// Finds the costs with which `gpu::estimated_time` comes nearest to the times of a sweep.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "base/errors.h"
#include "probe.h"

namespace ferrule::probe {
namespace {

struct Trial {
  gpu::Tiling tiling;
  double nanoseconds;
};

struct SweptProduct {
  gpu::ProductSizes sizes;
  int64_t multiprocessors;
  int count;
  std::vector<Trial> trials;
};

/// Those of one family and precision.
using SweptProducts = std::vector<SweptProduct>;

struct Costs {
  std::map<const gpu::Tile*, gpu::TileCost> tiles;
  double launch = 2000;  ///< What every product takes besides.

  double time(const SweptProduct& product, const Trial& trial) const {
    return launch + gpu::estimated_time(product.sizes, trial.tiling, tiles.at(trial.tiling.tile),
                                        product.multiprocessors);
  }
};

using Group = std::pair<std::string, Precision>;

std::map<Group, SweptProducts> read_sweeps(std::istream& results) {
  std::map<Group, SweptProducts> groups;
  for (std::string line; std::getline(results, line);) {
    // A run that was killed may have left half a line.
    const Json result = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!result.contains("products")) continue;
    for (const Json& each : result["products"]) {
      const Json& sizes = each.at("sizes");
      SweptProduct product{{sizes.at(0), sizes.at(1), sizes.at(2), sizes.at(3)},
                           result.at("multiprocessors"),
                           each.at("count")};
      for (const Json& time : each.at("times")) {
        const std::string variant = time.at(0);
        const gpu::Tile* const tile = find_tile(variant);
        if (tile == nullptr) invalid("the results are of another build, with the tile {}", variant);
        product.trials.push_back({{tile, time.at(1)}, time.at(2)});
      }
      const Precision factors = product.trials.at(0).tiling.tile->factors;
      groups[{result.at("family"), factors}].push_back(std::move(product));
    }
  }
  return groups;
}

/// The root mean square of the estimates' errors, as logarithms.
double misfit(const Costs& costs, const SweptProducts& products) {
  double sum = 0;
  double count = 0;
  for (const SweptProduct& product : products) {
    for (const Trial& trial : product.trials) {
      sum += std::pow(std::log(costs.time(product, trial) / trial.nanoseconds), 2);
      ++count;
    }
  }
  return std::sqrt(sum / count);
}

/// The time of the tilings that the costs pick, over that of the quickest ones.
double regret(const Costs& costs, const SweptProducts& products) {
  double picked = 0;
  double quickest = 0;
  for (const SweptProduct& product : products) {
    const auto estimate = [&](const Trial& trial) { return costs.time(product, trial); };
    picked += product.count * std::ranges::min(product.trials, {}, estimate).nanoseconds;
    quickest +=
        product.count * std::ranges::min(product.trials, {}, &Trial::nanoseconds).nanoseconds;
  }
  return picked / quickest;
}

/// The sets of costs that the search scales together.
std::vector<std::vector<double*>> moves_of(Costs& costs) {
  std::vector<double*> splits;
  std::vector<double*> addends;
  std::vector<std::vector<double*>> moves = {{&costs.launch}};
  std::vector<double*> all = {&costs.launch};
  for (auto& [tile, cost] : costs.tiles) {
    moves.insert(moves.end(),
                 {{&cost.busy, &cost.lone, &cost.ends}, {&cost.busy}, {&cost.lone}, {&cost.ends}});
    splits.push_back(&cost.split);
    addends.push_back(&cost.addend);
    all.insert(all.end(), {&cost.busy, &cost.lone, &cost.ends, &cost.split, &cost.addend});
  }
  moves.insert(moves.end(), {splits, addends});
  moves.insert(moves.begin(), all);
  return moves;
}

/// A pattern search: it takes each step that helps, and shorter steps when none does.
Costs fitted(Costs costs, const SweptProducts& products) {
  constexpr double kLeastGain = 1e-6;
  double least = misfit(costs, products);
  const auto helps = [&](const std::vector<double*>& move, double factor) {
    for (double* cost : move) *cost *= factor;
    const double now = misfit(costs, products);
    if (now < least - kLeastGain) {
      least = now;
      return true;
    }
    for (double* cost : move) *cost /= factor;
    return false;
  };
  for (double step = 2; step > 1.002;) {
    const double before = least;
    for (const std::vector<double*>& move : moves_of(costs)) {
      if (!helps(move, step)) helps(move, 1 / step);
    }
    if (least == before) step = std::sqrt(step);
  }
  return costs;
}

}  // namespace

void fit_costs(std::istream& results, std::ostream& rows) {
  const std::map<Group, SweptProducts> groups = read_sweeps(results);
  if (groups.empty()) invalid("the results have no sweep: run the stage \"tiles\"");
  for (const auto& [group, products] : groups) {
    const std::string& family = group.first;
    Costs present;
    for (const SweptProduct& product : products) {
      for (const auto& [tiling, time] : product.trials) {
        present.tiles.try_emplace(tiling.tile, gpu::cost_of(*tiling.tile, family));
      }
    }
    const Costs costs = fitted(present, products);
    rows << format(
        "// {} products fit within {:.0f}%. The picks take {:.3f} of the least time; the present "
        "ones, {:.3f}.\n",
        products.size(), 100 * std::expm1(misfit(costs, products)), regret(costs, products),
        regret(present, products));
    for (const auto& [tile, cost] : costs.tiles) {
      rows << format("{{\"{}\", \"{}\", {:.4g}, {:.4g}, {:.4g}, {:.4g}, {:.4g}}},\n", family,
                     tile->variant, cost.busy, cost.lone, cost.ends, cost.split, cost.addend);
    }
  }
}

}  // namespace ferrule::probe
