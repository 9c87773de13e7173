#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/reductions.h"
#include "cpu/simd/winograd.h"
#include "cpu/windows/conv.h"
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

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// What the filters of one panel say of each input: `most` gets its largest weight,
/// and `least` its share in the filter that reads it least, on the scale of the largest filter.
void measure_inputs(const simd::Routines& simd, const float* taps, int64_t tap_count,
                    int64_t inputs, int64_t width, float* scratch, float* most, float* least) {
  const int64_t size = inputs * width;
  float* const sizes = scratch + size;  // Of each input in each filter.
  float* const factors = sizes + size;
  float* const floors = factors + width;
  simd.elementwise.apply(Function::Abs, size, taps, taps, sizes);
  for (int64_t tap = 1; tap < tap_count; ++tap) {
    simd.elementwise.apply(Function::Abs, size, taps + (tap * size), taps, scratch);
    simd.elementwise.apply(Function::Max, size, sizes, scratch, sizes);
  }
  simd.reductions.fold_rows(simd::Fold::Max, inputs, width, {sizes, width}, {most, 1});
  simd.reductions.fold_columns(simd::Fold::Max, inputs, width, {sizes, width}, factors);
  const float largest = *std::max_element(factors, factors + width);
  for (int64_t filter = 0; filter < width; ++filter) {
    const bool is_alive = factors[filter] > largest * 0x1p-20F;
    floors[filter] = is_alive ? 0 : kInfinity;
    factors[filter] = is_alive ? largest / factors[filter] : 0;
  }
  for (float* row = sizes; row < sizes + size; row += width) {
    simd.elementwise.apply(Function::Mul, width, row, factors, row);
    simd.elementwise.apply(Function::Max, width, row, floors, row);
  }
  simd.reductions.fold_rows(simd::Fold::Min, inputs, width, {sizes, width}, {least, 1});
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

using Layout = GroupMatrices::Layout;

Layout layout_of(const ConvWeights& weights, Format format, const simd::Winograd* winograd,
                 const simd::Routines& simd) {
  const PackedMatrix taps = PackedMatrix::of(simd, format, weights.depth(), weights.outputs());
  const int64_t inputs = weights.shape[1];
  if (winograd == nullptr) return {taps, {.panels = taps.panels, .depth = 0, .pass_depth = 1}, 0};
  return {taps,
          {.panels = taps.panels,
           .depth = weights.depth() / 9 * winograd->weights * winograd->weights,
           .format = format,
           .pass_depth = inputs,
           .gain_count = format == Format::Shorts ? inputs : 0},
          round_up(inputs, simd.lanes)};
}

void pack_floats(const ConvWeights& weights, const Layout& layout, const simd::Winograd* winograd,
                 Stream& stream, float* out) {
  const Panels& panels = layout.taps.panels;
  const int64_t inputs = weights.shape[1];
  const int64_t tap_count = weights.depth() / inputs;
  const int64_t groups = weights.op.conv.groups;
  const int64_t group_size = panels.columns() * weights.depth();
  const int64_t measured = winograd != nullptr ? 2 * inputs : 0;
  const Floats measures(groups * panels.count() * measured);
  const auto pack_one = [&](int64_t index, float* scratch) {
    const int64_t group = index / panels.count();
    const int64_t panel = index % panels.count();
    float* const taps = layout.taps_of(out, group).panel(panel);
    pack_taps(stream.simd, weights.values + (group * group_size), inputs, tap_count, panels, panel,
              taps);
    if (winograd == nullptr) return;
    const int64_t width = panels.padded_width(panel);
    const int64_t size = inputs * width;
    float* const planes = layout.transformed_of(out, group).panel(panel);
    for (int64_t kz = 0; kz < tap_count / 9; ++kz) {
      winograd->transform_weights(taps + (kz * 9 * size), size,
                                  planes + (kz * winograd->weights * winograd->weights * size));
    }
    float* const most = measures.data() + (index * measured);
    measure_inputs(stream.simd, taps, tap_count, inputs, width, scratch, most, most + inputs);
  };
  stream.for_each(groups * panels.count(),
                  winograd != nullptr ? 2 * (inputs + 1) * panels.padded_width(0) : 0, pack_one);
  for (int64_t group = 0; winograd != nullptr && group < groups; ++group) {
    float* const gains = layout.gains(out, group);
    std::fill_n(gains, 2 * layout.gain_count, 0.0F);
    set_gains(measures.data() + (group * panels.count() * measured), panels.count(), inputs, gains,
              gains + layout.gain_count);
    // An infinite gain spoils every tile.
    if (has_round_filter(std::span(weights.values + (group * group_size), group_size),
                         weights.depth())) {
      gains[0] = kInfinity;
    }
  }
}

void pack_groups(const ConvWeights& weights, const Layout& layout, const simd::Winograd* winograd,
                 Stream& stream, float* out) {
  const DenormalsFlushed flushed;
  if (layout.taps.format == Format::Floats) {
    return pack_floats(weights, layout, winograd, stream, out);
  }
  const Layout wide{layout.taps.in_floats(), layout.transformed.in_floats(), layout.gain_count};
  float* const floats = stream.shared_scratch(weights.op.conv.groups * wide.group_size());
  pack_floats(weights, wide, winograd, stream, floats);
  for (int64_t group = 0; group < weights.op.conv.groups; ++group) {
    shorten(stream.simd, wide.taps_of(floats, group), layout.taps_of(out, group));
    if (winograd == nullptr) continue;
    shorten(stream.simd, wide.transformed_of(floats, group), layout.transformed_of(out, group));
    std::copy_n(wide.gains(floats, group), 2 * layout.gain_count, layout.gains(out, group));
  }
}

}  // namespace

GroupMatrices::GroupMatrices(const ConvWeights& weights, Format format,
                             const simd::Winograd* winograd, Stream& stream)
    : layout_(layout_of(weights, format, winograd, stream.simd)),
      weights_(Floats::shared(
          weights.packed, weights.source,
          ferrule::format("{} groups of {} and {} by {} for stride {}, in format {}",
                          weights.op.conv.groups, weights.depth(), layout_.transformed.depth,
                          weights.shape[1], winograd != nullptr ? winograd->stride : 0,
                          static_cast<int>(format)),
          weights.op.conv.groups * layout_.group_size(),
          [&](float* out) { pack_groups(weights, layout_, winograd, stream, out); })),
      bias_(Floats::padded(nullptr, 0,
                           weights.op.conv.groups * layout_.taps.panels.padded_columns())) {
  const int64_t outputs = weights.outputs();
  for (int64_t group = 0; group < weights.op.conv.groups; ++group) {
    float* const bias = bias_.data() + (group * layout_.taps.panels.padded_columns());
    if (weights.bias != nullptr) std::copy_n(weights.bias + (group * outputs), outputs, bias);
    taps_.emplace_back(layout_.taps_of(weights_.data(), group)).bias = bias;
  }
}

PackedMatrix GroupMatrices::transformed(int64_t group) const {
  PackedMatrix matrix = layout_.transformed_of(weights_.data(), group);
  matrix.bias = taps_[group].bias;
  return matrix;
}

}  // namespace ferrule::cpu
