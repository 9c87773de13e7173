#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "cpu/conv.h"
#include "ops/guards.h"

namespace ferrule::cpu {
namespace {

/// Fills one panel as [tap][input channel][padded width], from [output][input channel][tap].
void pack_taps(const simd::Routines& simd, const float* weights, int64_t inputs, int64_t taps,
               const Panels& panels, int64_t panel, float* out) {
  const int64_t depth = inputs * taps;
  const int64_t width = panels.width(panel);
  const int64_t padded = panels.padded_width(panel);
  weights += panels.begin(panel) * depth;
  if (taps == 1) {
    pack_rows(simd, {weights, 1, depth}, depth, width, padded, {out, padded});
    return;
  }
  for (int64_t c = 0; c < inputs; ++c) {
    pack_rows(simd, {weights + (c * taps), 1, depth}, taps, width, padded,
              {out + (c * padded), inputs * padded});
  }
}

int64_t taps_of(const ConvWeights& weights) {
  return element_count(std::span(weights.shape).subspan(2));
}

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// What the filters of one panel of nine taps say of each input: `most` gets its largest weight,
/// and `least` its share in the filter that reads it least, on the scale of the largest filter.
void measure_inputs(const simd::Routines& simd, const float* taps, int64_t inputs, int64_t width,
                    float* scratch, float* most, float* least) {
  const int64_t size = inputs * width;
  float* const sizes = scratch + size;  // Of each input in each filter.
  float* const factors = sizes + size;
  float* const floors = factors + width;
  simd.evaluate(simd::Function::Absolute, size, taps, sizes);
  for (int64_t tap = 1; tap < 9; ++tap) {
    simd.evaluate(simd::Function::Absolute, size, taps + (tap * size), scratch);
    simd.combine(simd::Arithmetic::Max, size, {sizes, false}, {scratch, false}, sizes);
  }
  simd.fold_rows(simd::Fold::Max, inputs, width, {sizes, width}, {most, 1});
  simd.fold_columns(simd::Fold::Max, inputs, width, {sizes, width}, factors);
  const float largest = *std::max_element(factors, factors + width);
  for (int64_t filter = 0; filter < width; ++filter) {
    const bool is_alive = factors[filter] > largest * 0x1p-20F;
    floors[filter] = is_alive ? 0 : kInfinity;
    factors[filter] = is_alive ? largest / factors[filter] : 0;
  }
  for (float* row = sizes; row < sizes + size; row += width) {
    simd.combine(simd::Arithmetic::Multiply, width, {row, false}, {factors, false}, row);
    simd.combine(simd::Arithmetic::Max, width, {row, false}, {floors, false}, row);
  }
  simd.fold_rows(simd::Fold::Min, inputs, width, {sizes, width}, {least, 1});
}

/// Joins the measures of a group's panels, which each have `most` and then `least`.
void set_gains(const float* measures, int64_t panels, int64_t inputs, float* gains,
               float* sure_gains) {
  constexpr float kLeastGain = 0x1p-24F;  // With no weight, a huge input still overflows.
  constexpr float kUsualSpread = 1024;    // Between the weights of trained filters.
  for (int64_t c = 0; c < inputs; ++c) {
    float most = kLeastGain;
    float least = kInfinity;
    for (int64_t panel = 0; panel < panels; ++panel) {
      const float* const measure = measures + (panel * 2 * inputs) + c;
      if (!(measure[0] <= most)) most = std::isnan(measure[0]) ? kInfinity : measure[0];
      least = std::min(least, measure[inputs]);
    }
    gains[c] = most;
    sure_gains[c] = std::min(most, least * kUsualSpread);
  }
}

bool has_round_filter(std::span<const float> weights, int64_t depth) {
  for (; !weights.empty(); weights = weights.subspan(depth)) {
    const std::span<const float> filter = weights.first(depth);
    if (ops::are_round(filter) && std::ranges::any_of(filter, [](float x) { return x != 0; })) {
      return true;
    }
  }
  return false;
}

}  // namespace

GroupMatrices::GroupMatrices(const ConvWeights& weights, const simd::Winograd* scheme,
                             Stream& stream)
    : panels(stream.simd, weights.shape[0] / weights.op.conv.groups),
      depth_(weights.shape[1] * taps_of(weights)),
      transformed_depth_(scheme != nullptr ? weights.shape[1] * scheme->weights * scheme->weights
                                           : 0),
      gain_count_(scheme != nullptr ? round_up(weights.shape[1], stream.simd.lanes) : 0),
      weights_(Floats::shared(
          weights.packed, weights.source,
          format("{} groups of {} and {} by {} for stride {}", weights.op.conv.groups, depth_,
                 transformed_depth_, weights.shape[1], scheme != nullptr ? scheme->stride : 0),
          offset(weights.op.conv.groups, 0),
          [&](float* out) { pack(weights, scheme, stream, out); })),
      bias_(Floats::padded(nullptr, 0, weights.op.conv.groups * panels.padded_columns())) {
  for (int64_t group = 0; weights.bias != nullptr && group < weights.op.conv.groups; ++group) {
    std::copy_n(weights.bias + (group * panels.columns()), panels.columns(),
                bias_.data() + (group * panels.padded_columns()));
  }
}

void GroupMatrices::pack(const ConvWeights& weights, const simd::Winograd* scheme, Stream& stream,
                         float* out) const {
  const DenormalsFlushed flushed;
  const int64_t inputs = weights.shape[1];
  const int64_t groups = weights.op.conv.groups;
  const int64_t group_size = panels.columns() * depth_;
  const int64_t measured = scheme != nullptr ? 2 * inputs : 0;
  const Floats measures(groups * panels.count() * measured);
  const auto pack_one = [&](int64_t index, float* scratch) {
    const int64_t group = index / panels.count();
    const int64_t panel = index % panels.count();
    float* const taps = out + offset(group, 0) + (panels.begin(panel) * depth_);
    pack_taps(stream.simd, weights.values + (group * group_size), inputs, taps_of(weights), panels,
              panel, taps);
    if (scheme == nullptr) return;
    const int64_t width = panels.padded_width(panel);
    scheme->transform_weights(
        taps, inputs * width,
        out + offset(group, depth_) + (panels.begin(panel) * transformed_depth_));
    float* const most = measures.data() + (index * measured);
    measure_inputs(stream.simd, taps, inputs, width, scratch, most, most + inputs);
  };
  stream.for_each(groups * panels.count(),
                  scheme != nullptr ? 2 * (inputs + 1) * panels.padded_width(0) : 0, pack_one);
  for (int64_t group = 0; scheme != nullptr && group < groups; ++group) {
    float* const gains = out + offset(group, depth_ + transformed_depth_);
    std::fill_n(gains, 2 * gain_count_, 0.0F);
    set_gains(measures.data() + (group * panels.count() * measured), panels.count(), inputs, gains,
              gains + gain_count_);
    // An infinite gain spoils every tile.
    if (has_round_filter(std::span(weights.values + (group * group_size), group_size), depth_)) {
      gains[0] = kInfinity;
    }
  }
}

}  // namespace ferrule::cpu
