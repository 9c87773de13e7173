// Times a model's own product launches, with their windows, layouts and epilogues, one at a time.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "cli/timing.h"
#include "gpu/operators/product_launch.h"
#include "gpu/transfer.h"
#include "probe.h"

namespace ferrule::probe {
namespace {

/// Matrices, rows, columns and depth; then the window's taps and stride across.
using ProductKey = std::array<int, 6>;

struct Launch {
  ProductKey product;
  const gpu::Tile* tile;
  int split_depth;
  std::span<const gpu::Command> commands;  ///< With the one that adds up split sums.
};

std::vector<Launch> find_launches(const Tap& tap, std::span<const gpu::Command> commands) {
  std::vector<Launch> launches;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    const gpu::Tile* const tile = tap.tile_of(commands[i]);
    if (tile == nullptr) continue;
    gpu::ProductParameters p{};
    std::memcpy(&p, commands[i].parameters.data(), sizeof p);
    launches.push_back(
        {{p.batch.count, p.rows, p.columns, p.depth, p.across.taps.size, p.across.stride.size},
         tile,
         p.jobs.split_depth,
         commands.subspan(i, p.jobs.splits.size > 1 ? 2 : 1)});
  }
  return launches;
}

/// A submission takes longer than most products, so each repeats in a chain, as in a model.
double nanoseconds_for(gpu::Queue& queue, std::span<const gpu::Command> commands) {
  constexpr double kEnoughMs = 0.5;
  constexpr int kMostRepeats = 256;
  for (int repeats = 1;; repeats *= 4) {
    std::vector<gpu::Command> chain;
    for (int i = 0; i < repeats; ++i) chain.insert(chain.end(), commands.begin(), commands.end());
    for (gpu::Command& command : chain) command.barrier = true;
    const auto recording = queue.record(chain, gpu::Recording::Use::Repeated);
    double least_ms = std::numeric_limits<double>::infinity();
    for (int turn = 0; turn < 3; ++turn) {
      const cli::Stopwatch stopwatch;
      queue.submit(recording);
      gpu::drain(queue);
      least_ms = std::min(least_ms, stopwatch.ms());
    }
    if (least_ms >= kEnoughMs || repeats == kMostRepeats) return least_ms * 1e6 / repeats;
  }
}

}  // namespace

Json sweep_tiles(const Subject& subject) {
  Tap& tap = subject.tap();
  const auto queue = tap.card->open_queue();
  std::map<ProductKey, int> counts;
  std::map<ProductKey, std::map<std::pair<std::string, int>, double>> times;
  const auto time_new_launches = [&] {
    const std::vector<gpu::Command> commands = subject.capture();
    std::vector<Launch> launches = find_launches(tap, commands);
    for (const Launch& launch : launches) {
      double& time = times[launch.product][{launch.tile->variant, launch.split_depth}];
      if (time == 0) time = nanoseconds_for(*queue, launch.commands);
    }
    return launches;
  };

  std::set<Precision> precisions;
  for (const Launch& launch : time_new_launches()) {
    ++counts[launch.product];
    precisions.insert(launch.tile->factors);
  }

  // The rule splits a sum further for a larger card, so other sizes give the splits worth trying.
  const std::uint32_t units = tap.card->limits().compute_units;
  for (const gpu::Tile& tile : gpu::kTiles) {
    if (!precisions.contains(tile.factors) || !gpu::uses_tile(*tap.card, tile)) continue;
    tap.only_tile = &tile;
    for (const std::uint32_t stated : {1U, units / 2, units, 2 * units, 8 * units}) {
      tap.stated_limits.compute_units = stated;
      time_new_launches();
    }
  }

  Json products = Json::array();
  for (const auto& [key, tilings] : times) {
    Json& product = products.emplace_back(Json{{"sizes", {key[0], key[1], key[2], key[3]}},
                                               {"taps", key[4]},
                                               {"stride", key[5]},
                                               {"count", counts[key]}});
    for (const auto& [tiling, time] : tilings) {
      product["times"].push_back({tiling.first, tiling.second, static_cast<int64_t>(time)});
    }
  }
  return {{"family", tap.family()}, {"multiprocessors", units}, {"products", products}};
}

}  // namespace ferrule::probe
