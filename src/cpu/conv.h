#pragma once

#include "cpu/matrix.h"
#include "cpu/pictures.h"
#include "ops/fused.h"

namespace ferrule::cpu {

/// A convolution with one or two spatial axes, and its weights.
struct ConvWeights {
  const ops::FusedConv& op;
  const Shape& shape;
  const float* values;
  const float* bias;    ///< May be null.
  const Value* source;  ///< What the packed weights are remembered under.
  runtime::PackedWeights& packed;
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
    return {epilogue_.before, pixel_rows<const float>(residual(call), index), epilogue_.after};
  }

  /// A plain Conv has no place for one: its last input is packed, and so counts as omitted.
  static const Operand& residual(const Call& call) { return call.inputs.back(); }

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
  /// With a `scheme`, it also holds what Winograd's algorithm needs.
  GroupMatrices(const ConvWeights& weights, const simd::Winograd* scheme, Stream& stream);

  /// The taps as they are.
  PackedMatrix operator[](int64_t group) const { return matrix(group, depth_, 0); }

  /// Each panel holds its planes one after the other.
  PackedMatrix transformed(int64_t group) const {
    return matrix(group, transformed_depth_, depth_);
  }

  /// As `simd::TileCheck` takes them.
  const float* gains(int64_t group) const {
    return weights_.data() + offset(group, depth_ + transformed_depth_);
  }
  const float* sure_gains(int64_t group) const { return gains(group) + gain_count_; }

  const Panels panels;

 private:
  /// A group has the rows of both matrices, and then both lists of gains.
  int64_t offset(int64_t group, int64_t row) const {
    const int64_t columns = panels.padded_columns();
    return (group * (((depth_ + transformed_depth_) * columns) + (2 * gain_count_))) +
           (row * columns);
  }

  PackedMatrix matrix(int64_t group, int64_t depth, int64_t first_row) const {
    return {panels, depth, weights_.data() + offset(group, first_row),
            bias_.data() + (group * panels.padded_columns())};
  }

  void pack(const ConvWeights& weights, const simd::Winograd* scheme, Stream& stream,
            float* out) const;

  int64_t depth_;
  int64_t transformed_depth_;
  int64_t gain_count_;
  Floats weights_;
  Floats bias_;
};

/// As `simd::Depthwise` takes them.
struct DepthwiseWeights {
  DepthwiseWeights(const ConvWeights& weights, const simd::Routines& simd);

  Floats taps;
  Floats bias;
};

KernelPtr make_direct_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_depthwise_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_narrow_conv(const ConvWeights& weights, Stream& stream);

/// The best of those three.
KernelPtr make_exact_conv(const ConvWeights& weights, Stream& stream);

/// Takes `count` groups as one, so that their outputs fill a vector.
KernelPtr make_bundled_conv(const ConvWeights& weights, int64_t count, Stream& stream);

KernelPtr make_winograd_conv(const ConvWeights& weights, const simd::Winograd& scheme,
                             Stream& stream);

}  // namespace ferrule::cpu
