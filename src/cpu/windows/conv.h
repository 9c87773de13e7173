#pragma once

#include <array>
#include <vector>

#include "cpu/products/product.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"
#include "cpu/windows/pictures.h"
#include "ops/products/fused.h"

namespace ferrule::cpu {

/// A convolution with up to three spatial axes, and its weights.
struct ConvWeights {
  const ops::FusedConv& op;
  const Shape& shape;
  const float* values;
  const float* bias;    ///< May be null.
  const Value* source;  ///< What the packed weights are remembered under.
  runtime::PackedWeights& packed;
  bool allows_shorts = false;

  /// That of its taps as one matrix.
  Format format() const { return allows_shorts ? Format::Shorts : Format::Floats; }
  int64_t depth() const { return element_count(std::span(shape).subspan(1)); }
  int64_t outputs() const { return shape[0] / op.conv.groups; }  ///< Per group.

  /// The axes z, y and x, without their pads.
  std::array<simd::Slide, 3> slides() const;
};

/// Those of a node, which has them as this input and its bias as the next.
ConvWeights conv_weights(const Node& node, const ops::FusedConv& op, std::size_t input,
                         const Lowering& lowering);

/// The windows over one of so many groups of channels.
inline simd::Windows in_group(simd::Windows windows, int64_t group, int64_t groups) {
  windows.input.channels /= groups;
  windows.input.data += group * windows.input.channels * windows.input.channel_stride;
  return windows;
}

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

  /// With the residual of one picture.
  simd::Epilogue epilogue(const Call& call, int64_t index) const {
    return with_residual(epilogue_, pixel_rows<const float>(residual(call), index));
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
  /// With `winograd`, it also holds what that algorithm needs.
  GroupMatrices(const ConvWeights& weights, Format format, const simd::Winograd* winograd,
                Stream& stream);

  /// The taps as they are.
  std::span<const PackedMatrix> all() const { return taps_; }
  const PackedMatrix& operator[](int64_t group) const { return taps_[group]; }

  /// Each panel holds its planes one after the other, for each tap along z.
  PackedMatrix transformed(int64_t group) const;

  /// As `simd::TileCheck` takes them.
  const float* gains(int64_t group) const { return layout_.gains(weights_.data(), group); }
  const float* sure_gains(int64_t group) const { return gains(group) + layout_.gain_count; }

  /// A group has both matrices, and then both lists of gains.
  struct Layout {
    int64_t group_size() const { return taps.size() + transformed.size() + (2 * gain_count); }
    PackedMatrix taps_of(float* all, int64_t group) const {
      return taps.at(all + (group * group_size()));
    }
    PackedMatrix transformed_of(float* all, int64_t group) const {
      return transformed.at(taps_of(all, group).data + taps.size());
    }
    float* gains(float* all, int64_t group) const {
      return transformed_of(all, group).data + transformed.size();
    }

    PackedMatrix taps;
    PackedMatrix transformed;
    int64_t gain_count;
  };

 private:
  Layout layout_;
  Floats weights_;
  Floats bias_;
  std::vector<PackedMatrix> taps_;
};

/// The windows of a convolution over the batch's first picture.
simd::Windows windows_of(const Operand& x, const std::vector<ops::WindowAxis>& axes);

/// A convolution as a product with each group's matrix. `x` holds floats, or words for weights of
/// bytes. Up to kFewChannels, it may lie in any way.
void convolve(Stream& stream, const Operand& x, const simd::Windows& windows,
              std::span<const PackedMatrix> groups, const LayerOutput& output);
inline constexpr int64_t kFewChannels = 4;

/// As `simd::Depthwise` takes them.
struct DepthwiseWeights {
  DepthwiseWeights(const ConvWeights& weights, const simd::Routines& simd);

  Floats taps;
  Floats bias;
};

KernelPtr make_direct_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_depthwise_conv(const ConvWeights& weights, Stream& stream);
KernelPtr make_narrow_conv(const ConvWeights& weights, Stream& stream);

/// For one group on a picture, at stride 1. It spends nothing on the padding.
KernelPtr make_conv_by_taps(const ConvWeights& weights, Stream& stream);

/// The best of the first three.
KernelPtr make_exact_conv(const ConvWeights& weights, Stream& stream);

/// Takes `count` groups as one, so that their outputs fill a vector.
KernelPtr make_bundled_conv(const ConvWeights& weights, int64_t count, Stream& stream);

/// Whether only the caller reads a value, which it takes in planes.
inline bool is_final(const Value& value) { return value.is_output() && value.uses.empty(); }

/// Has vectors of pixels rather than of channels. Null where that would be slower.
KernelPtr make_planar_conv(const Node& node, const ConvWeights& weights, Stream& stream);

/// In a volume, Winograd's algorithm works on each slice, and sums the taps along z in its
/// products. Up to so many neighbouring output slices share the transforms of their inputs, if they
/// can.
inline constexpr int64_t kWinogradSlices = 16;
inline bool shares_slices(const simd::Slide& z) { return z.stride == 1 && z.dilation == 1; }

KernelPtr make_winograd_conv(const ConvWeights& weights, const simd::Winograd& winograd,
                             Format format, Stream& stream);

/// The same for a dilated window on a picture, at stride 1.
KernelPtr make_dilated_conv(const ConvWeights& weights, const simd::Winograd& winograd,
                            Format format, Stream& stream);

}  // namespace ferrule::cpu
