#include <algorithm>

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

}  // namespace

GroupMatrices::GroupMatrices(const ConvWeights& weights, const simd::Winograd* scheme,
                             Stream& stream)
    : panels(stream.simd, weights.shape[0] / weights.op.conv.groups),
      depth_(weights.shape[1] *
             (scheme != nullptr ? int64_t{scheme->weights} * scheme->weights : taps_of(weights))),
      weights_(
          Floats::shared(weights.packed, weights.source,
                         format("{} groups of {} by {} for stride {}", weights.op.conv.groups,
                                depth_, weights.shape[1], scheme != nullptr ? scheme->stride : 0),
                         weights.op.conv.groups * depth_ * panels.padded_columns(),
                         [&](float* out) { pack(weights, scheme, stream, out); })),
      bias_(Floats::padded(nullptr, 0, weights.op.conv.groups * panels.padded_columns())) {
  for (int64_t group = 0; weights.bias != nullptr && group < weights.op.conv.groups; ++group) {
    std::copy_n(weights.bias + (group * panels.columns()), panels.columns(),
                bias_.data() + (group * panels.padded_columns()));
  }
}

void GroupMatrices::pack(const ConvWeights& weights, const simd::Winograd* scheme, Stream& stream,
                         float* out) const {
  const int64_t inputs = weights.shape[1];
  const int64_t taps = taps_of(weights);
  const auto pack_one = [&](int64_t index, float* scratch) {
    const int64_t group = index / panels.count();
    const int64_t panel = index % panels.count();
    float* packed = out + (((group * panels.padded_columns()) + panels.begin(panel)) * depth_);
    pack_taps(stream.simd, weights.values + (group * panels.columns() * inputs * taps), inputs,
              taps, panels, panel, scheme != nullptr ? scratch : packed);
    if (scheme == nullptr) return;
    scheme->transform_weights(scratch, inputs * panels.padded_width(panel), packed);
  };
  stream.for_each(weights.op.conv.groups * panels.count(),
                  scheme != nullptr ? taps * inputs * panels.padded_width(0) : 0, pack_one);
}

}  // namespace ferrule::cpu
