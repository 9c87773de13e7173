// Winograd's convolution. A task takes a block of tiles through all three stages, so that what lies
// between them stays in the cache.
#include <algorithm>
#include <vector>

#include "cpu/conv.h"

namespace ferrule::cpu {
namespace {

/// Planes that share weights follow one another.
std::vector<simd::Planes::Plane> plane_order(const simd::Winograd& scheme) {
  std::vector<simd::Planes::Plane> order;
  for (int y = 0; y < scheme.inputs; ++y) {
    for (int x = 0; x < scheme.inputs; ++x) {
      order.push_back({static_cast<std::uint8_t>((y * scheme.inputs) + x),
                       static_cast<std::uint8_t>((scheme.weight_of[y] * scheme.weights) +
                                                 scheme.weight_of[x])});
    }
  }
  std::ranges::sort(order, {}, &simd::Planes::Plane::panel);
  return order;
}

class WinogradConv final : public ConvKernel {
 public:
  WinogradConv(const ConvWeights& weights, const simd::Winograd& scheme, Stream& stream)
      : ConvKernel(weights),
        scheme_(scheme),
        order_(plane_order(scheme)),
        matrices_(weights, &scheme, stream) {}

  std::string_view name() const override {
    if (scheme_.stride == 2) return "conv winograd 4x4 stride 2";
    return scheme_.outputs == 4 ? "conv winograd 4x4" : "conv winograd 2x2";
  }

 private:
  /// Few tiles keep the planes in the cache, and many repay weights that do not fit beside them.
  int64_t most_tiles() const {
    if (matrices_[0].size() > kCachedWeights) return scheme_.stride == 1 ? 54 : 30;
    const int64_t floats_per_tile =
        std::ssize(order_) * (inputs_ + matrices_.panels.padded_width(0));
    return std::clamp<int64_t>(50'000 / floats_per_tile / 6 * 6, 18, 48);
  }

  void compute(const Call& call, Stream& stream) const override {
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    const int64_t per_row = ceil_divide(out.shape[3], scheme_.outputs);
    const int64_t tiles = per_row * ceil_divide(out.shape[2], scheme_.outputs);
    const Panels& panels = matrices_.panels;

    // Tasks that share tiles each transform them, so tiles are shared only when there are too few.
    const int64_t threads = ceil_divide(stream.threads(), out.shape[0] * conv_.groups);
    int64_t blocks = ceil_divide(tiles, most_tiles());
    const int64_t shares = blocks % threads == 0 || blocks > 4 * threads
                               ? 1
                               : std::min(panels.count(), ceil_divide(threads, blocks));
    if (shares == 1) blocks = std::min(round_up(blocks, threads), tiles);

    const int64_t block_tiles = ceil_divide(tiles, blocks);
    const int64_t in_stride =
        inputs_ < 256 ? round_up(inputs_, stream.simd.lanes) : skewed(inputs_);
    const int64_t in_plane = skewed(block_tiles * in_stride);
    const int64_t out_plane = skewed(block_tiles * panels.padded_width(0));
    const int64_t planes = std::ssize(order_);

    const auto run_task = [&](int64_t index, float* scratch) {
      const int64_t group = index / shares % conv_.groups;
      const int64_t item = index / shares / conv_.groups / blocks;
      const Stretch share(panels.count(), shares, index % shares);
      const Stretch stretch(tiles, blocks, index / shares / conv_.groups % blocks);
      const PackedMatrix matrix = matrices_[group];
      const simd::Tiles block{stretch.begin, stretch.size, per_row};
      scheme_.transform_input(in_group(in_picture(all, call, item), group), block,
                              {scratch, in_plane, in_stride});
      for (int64_t panel = share.begin; panel < share.end(); ++panel) {
        const int64_t channel = (group * outputs_) + panels.begin(panel);
        const simd::Spectra sums{scratch + (planes * in_plane), out_plane,
                                 panels.padded_width(panel)};
        stream.simd.multiply_planes(
            {.rows = block.count,
             .depth = inputs_,
             .columns = sums.tile_stride,
             .left = {scratch, in_stride},
             .panel = matrix.panel(panel),
             .out = {sums.data, sums.tile_stride}},
            {order_, in_plane, out_plane, matrix.panel((panel + 1) % panels.count())});
        simd::Picture<float> slice = picture<float>(out, item);
        slice.data += channel;
        slice.channels = panels.width(panel);
        scheme_.transform_output(sums, block, matrix.bias + panels.begin(panel),
                                 finish(call, item).from(0, channel), slice);
      }
    };
    stream.for_each(out.shape[0] * blocks * conv_.groups * shares, planes * (in_plane + out_plane),
                    run_task);
  }

  simd::Winograd scheme_;
  std::vector<simd::Planes::Plane> order_;
  GroupMatrices matrices_;  // Each panel holds its planes one after the other.
};

}  // namespace

KernelPtr make_winograd_conv(const ConvWeights& weights, const simd::Winograd& scheme,
                             Stream& stream) {
  return std::make_unique<WinogradConv>(weights, scheme, stream);
}

}  // namespace ferrule::cpu
