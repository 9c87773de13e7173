#include "cpu/windows/lane_table.h"

#include <algorithm>

namespace ferrule::cpu {
namespace {

int64_t most_taps(const SampleTable& table) {
  int64_t most = 1;
  for (int64_t o = 0; o < table.outputs(); ++o) most = std::max(most, std::ssize(table.taps_of(o)));
  return most;
}

}  // namespace

bool LaneTable::suits(const SampleTable& table, int64_t inputs, int64_t channels, int64_t lanes) {
  constexpr int64_t kMostEntries = int64_t{1} << 22;
  return 2 * channels <= lanes &&
         std::max(inputs, table.outputs()) * channels <= kMostEntries / most_taps(table);
}

LaneTable::LaneTable(const SampleTable& table, int64_t inputs, int64_t channels, int64_t lanes)
    : combiner_(table.combiner),
      inputs_(inputs * channels),
      outputs_(table.outputs() * channels),
      taps_(most_taps(table)) {
  // Each output element gets as many taps as any: [tap][element].
  std::vector<std::int32_t> indices(taps_ * outputs_);
  std::vector<float> weights(taps_ * outputs_);
  for (int64_t o = 0; o < table.outputs(); ++o) {
    const auto own = table.taps_of(o);
    for (int64_t t = 0; t < taps_ && !own.empty(); ++t) {
      const simd::SampleTap tap =
          t < std::ssize(own) ? own[t] : simd::SampleTap{own.back().index, 0};
      for (int64_t c = 0, at = (t * outputs_) + (o * channels); c < channels; ++c, ++at) {
        indices[at] = static_cast<std::int32_t>((tap.index * channels) + c);
        weights[at] = tap.weight;
      }
    }
  }

  const int64_t window = 2 * lanes;
  for (int64_t first = 0, count = 0; first < outputs_; first += count) {
    // A group ends where some tap would leave its window.
    count = std::min(lanes, outputs_ - first);
    for (int64_t t = 0; t < taps_; ++t) {
      const std::int32_t* const row = &indices[(t * outputs_) + first];
      std::int32_t low = row[0];
      std::int32_t high = row[0];
      for (int64_t i = 1; i < count; ++i) {
        low = std::min(low, row[i]);
        high = std::max(high, row[i]);
        if (high - low >= window) count = i;
      }
    }
    firsts_.push_back(first);
  }

  windows_.resize(firsts_.size() * taps_);
  places_.resize(windows_.size() * lanes);
  weights_.resize(places_.size());
  for (int64_t group = 0, at = 0; group < std::ssize(firsts_); ++group) {
    const int64_t first = firsts_[group];
    const int64_t count = (group + 1 < std::ssize(firsts_) ? firsts_[group + 1] : outputs_) - first;
    for (int64_t t = 0, start = 0; t < taps_; ++t, ++at) {
      const std::span row(&indices[(t * outputs_) + first], count);
      const auto [low, high] = std::ranges::minmax(row);
      // Taps that share a window load it once.
      if (t == 0 || low < start || high >= start + window)
        start = std::max<int64_t>(std::min<int64_t>(low, inputs_ - window), 0);
      windows_[at] = start;
      for (int64_t i = 0; i < count; ++i) {
        places_[(at * lanes) + i] = static_cast<std::int32_t>(row[i] - start);
        weights_[(at * lanes) + i] = weights[(t * outputs_) + first + i];
      }
    }
  }

  if (table.divisors.empty()) return;
  divisors_.resize(outputs_ + lanes, 1);
  for (int64_t o = 0; o < table.outputs(); ++o)
    std::fill_n(&divisors_[o * channels], channels, table.divisors[o]);
}

simd::LanePass LaneTable::pass() const {
  return {.combiner = combiner_,
          .inputs = inputs_,
          .outputs = outputs_,
          .groups = std::ssize(firsts_),
          .taps = taps_,
          .firsts = firsts_.data(),
          .windows = windows_.data(),
          .places = places_.data(),
          .weights = weights_.data(),
          .divisors = divisors_.data()};
}

}  // namespace ferrule::cpu
