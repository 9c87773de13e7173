#pragma once

#include "cpu/matrix.h"
#include "cpu/pictures.h"
#include "ops/fused.h"

namespace ferrule::cpu {

/// A FusedConv with constant weights and one or two spatial axes.
struct ConvWeights {
  const ops::FusedConv& op;
  const Shape& shape;
  const float* values;
  const float* bias;  ///< May be null.
};

/// What the ways to compute a convolution share.
class ConvKernel : public PictureKernel {
 public:
  explicit ConvKernel(const ConvWeights& weights);

  bool has_packed(std::size_t input) const final { return input == 1 || input == 2; }
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override;
  double flop(const Call& call) const final;

 protected:
  /// The windows over the batch's first picture.
  simd::Windows windows(const Call& call) const;

  /// The same over another picture.
  static simd::Windows in_picture(simd::Windows windows, const Call& call, int64_t index) {
    windows.input.data += index * call.inputs[0].strides[0];
    return windows;
  }

  /// The same over one group's channels.
  simd::Windows in_group(simd::Windows windows, int64_t group) const {
    windows.input.data += group * inputs_ * windows.input.channel_stride;
    windows.input.channels = inputs_;
    return windows;
  }

  /// With the residual of one picture.
  simd::Finish finish(const Call& call, int64_t index) const {
    return {epilogue_.before, pixel_rows<const float>(call.inputs[3], index), epilogue_.after};
  }

  const ops::Conv conv_;
  const ops::Epilogue epilogue_;
  const Shape weight_shape_;
  const int64_t outputs_;  // Channels per group, like the inputs.
  const int64_t inputs_;
  const int64_t taps_;
};

/// Packed weights and a padded bias for each of a convolution's groups.
class GroupMatrices {
 public:
  /// The weights are left for the caller to pack.
  GroupMatrices(const ConvWeights& weights, const simd::Routines& simd, int64_t depth);

  PackedMatrix operator[](int64_t group) const {
    return {panels, depth_, weights_.data() + (group * depth_ * panels.padded_columns()),
            bias_.data() + (group * panels.padded_columns())};
  }

  const Panels panels;

 private:
  int64_t depth_;
  Floats weights_;
  Floats bias_;
};

/// Fills one panel as [tap][input channel][padded width], from [output][input channel][tap].
void pack_taps(const simd::Routines& simd, const float* weights, int64_t inputs, int64_t taps,
               const Panels& panels, int64_t panel, float* out);

KernelPtr make_direct_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_depthwise_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_winograd_conv(const ConvWeights& weights, const simd::Winograd& scheme,
                             Stream& stream);

}  // namespace ferrule::cpu
