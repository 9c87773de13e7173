#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "cpu/conv.h"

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

/// Whether a filter has only whole numbers, or halves, quarters and so on, as one that counts
/// pixels or takes differences does. Its results are expected to be exact.
bool is_round(std::span<const float> filter) {
  return std::ranges::all_of(filter, [](float x) { return std::trunc(x * 256) == x * 256; }) &&
         std::ranges::any_of(filter, [](float x) { return x != 0; });
}

/// Each input's largest magnitude among a group's weights. An infinite gain spoils every tile.
void find_gains(const simd::Routines& simd, std::span<const float> weights, int64_t inputs,
                std::span<float> gains, float* scratch) {
  constexpr int64_t kTaps = 9;
  constexpr float kLeast = 0x1p-24F;  // Even without weights, a huge input overflows a transform.
  const int64_t depth = inputs * kTaps;
  float* const most = scratch + depth;
  std::fill_n(most, depth, kLeast);
  for (int64_t first = 0; first < std::ssize(weights); first += depth) {
    if (is_round(weights.subspan(first, depth))) {
      std::ranges::fill(gains, std::numeric_limits<float>::infinity());
      return;
    }
    simd.evaluate(simd::Function::Absolute, depth, &weights[first], scratch);
    simd.combine(simd::Arithmetic::Max, depth, {most, false}, {scratch, false}, most);
  }
  std::ranges::fill(gains, 0.0F);
  simd.fold_rows(simd::Fold::Max, inputs, kTaps, {most, kTaps}, {gains.data(), 1});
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
  stream.for_each(groups * panels.count(), 0, [&](int64_t index, float* /*scratch*/) {
    const int64_t group = index / panels.count();
    const int64_t panel = index % panels.count();
    float* const taps = out + offset(group, 0) + (panels.begin(panel) * depth_);
    pack_taps(stream.simd, weights.values + (group * group_size), inputs, taps_of(weights), panels,
              panel, taps);
    if (scheme == nullptr) return;
    scheme->transform_weights(
        taps, inputs * panels.padded_width(panel),
        out + offset(group, depth_) + (panels.begin(panel) * transformed_depth_));
  });
  if (scheme == nullptr) return;
  stream.for_each(groups, 2 * depth_, [&](int64_t group, float* scratch) {
    find_gains(stream.simd, std::span(weights.values + (group * group_size), group_size), inputs,
               std::span(out + offset(group, depth_ + transformed_depth_), gain_count_), scratch);
  });
}

}  // namespace ferrule::cpu
