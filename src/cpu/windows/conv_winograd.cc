// Winograd's convolution. A task takes a block of tiles through all three stages, so that what lies
// between them stays in the cache. Tiles that the algorithm would spoil are computed directly.
//
// In a volume, a block has the same tiles of several slices. Each slice of the input is transformed
// as a picture, and a plane's product has a pass for each tap along z.
#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "base/format.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"
#include "cpu/windows/conv.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kMostTiles = 54;

/// So many pixels of spoiled tiles go through the weights together.
constexpr int64_t kDirectPixels = 2 * kWholeTiles;

/// Planes that share weights follow one another.
std::vector<simd::Planes::Plane> plane_order(const simd::Winograd& winograd) {
  std::vector<simd::Planes::Plane> order;
  for (int y = 0; y < winograd.inputs; ++y) {
    for (int x = 0; x < winograd.inputs; ++x) {
      order.push_back({static_cast<std::uint8_t>((y * winograd.inputs) + x),
                       static_cast<std::uint8_t>((winograd.weight_of[y] * winograd.weights) +
                                                 winograd.weight_of[x])});
    }
  }
  std::ranges::sort(order, {}, &simd::Planes::Plane::panel);
  return order;
}

class WinogradConv final : public ConvKernel {
 public:
  WinogradConv(const ConvWeights& weights, const simd::Winograd& winograd, Format format,
               Stream& stream)
      : ConvKernel(weights),
        winograd_(winograd),
        order_(plane_order(winograd)),
        matrices_(weights, format, &winograd, stream),
        z_(weights.slides()[0]),
        encodes_(format == Format::Shorts),
        name_(ferrule::format("conv winograd {0}x{0}{1}{2}", winograd.outputs,
                              winograd.stride == 2 ? " stride 2" : "", encodes_ ? " int16" : "")) {}

  std::string_view name() const override { return name_; }

 private:
  /// Of one plane of one tile.
  int64_t row_words() const { return matrices_[0].words_for(inputs_); }

  /// Few tiles keep the planes in the cache, and many repay weights that do not fit beside them.
  int64_t most_tiles() const {
    if (matrices_.transformed(0).size() > kCachedWeights || z_.kernel > 1)
      return winograd_.stride == 1 ? kMostTiles : 30;
    const int64_t floats_per_tile =
        std::ssize(order_) * (row_words() + matrices_[0].panels.padded_width(0));
    return std::clamp<int64_t>(50'000 / floats_per_tile / 6 * 6, 18, 48);
  }

  /// How many transformed slices lie between those that neighbouring taps along z read, in a block
  /// of so many output slices.
  int64_t tap_distance(int64_t slices) const { return shares_slices(z_) ? 1 : slices; }
  int64_t input_slices(int64_t slices) const {
    return slices + ((z_.kernel - 1) * tap_distance(slices));
  }

  /// One task's part of one picture or volume. Its products have a row for each slice and tile.
  struct Block {
    int64_t rows() const { return slices.size * tiles.count; }
    int64_t first_pixel(int64_t slice) const {
      return (slices.begin + slice) * height * windows.output_width;
    }

    simd::Windows windows;
    simd::Tiles tiles;
    Stretch slices;
    int64_t height;
    int64_t group;
    Stretch panels;
    simd::Epilogue epilogue;  // From the group's first channel on, like `out`.
    simd::Sink out;           // A row per pixel.
  };

  int64_t direct_scratch() const {
    return kDirectPixels * (skewed(taps_ * inputs_) + matrices_[0].panels.padded_columns()) +
           scratch_to_encode(matrices_[0], kDirectPixels);
  }

  void compute_directly(const simd::Routines& simd, const Block& block, const bool* is_spoiled,
                        float* scratch) const {
    const Panels& panels = matrices_[0].panels;
    const simd::Sink gathered{scratch, skewed(taps_ * inputs_)};
    const simd::Sink sums{gathered[kDirectPixels], panels.padded_columns()};
    const int64_t column = panels.begin(block.panels.begin);
    const int64_t columns = std::min(panels.begin(block.panels.end()), outputs_) - column;

    std::array<int64_t, kDirectPixels> pixels;
    int64_t count = 0;
    const auto flush = [&] {
      multiply_floats(simd, count, {gathered.data, gathered.stride}, matrices_[block.group],
                      block.panels, {{}, sums}, sums[kDirectPixels]);
      for (int64_t i = 0; i < count; ++i) {
        simd.elementwise.apply_epilogue(1, columns, {sums[i] + column},
                                        block.epilogue.from(pixels[i], column),
                                        block.out.from(pixels[i], column));
      }
      count = 0;
    };
    const int64_t side = winograd_.outputs;
    for (int64_t row = 0; row < block.rows(); ++row) {
      if (!is_spoiled[row]) continue;
      if (count + (side * side) > kDirectPixels) flush();
      const int64_t tile = block.tiles.first + (row % block.tiles.count);
      const int64_t top = tile / block.tiles.per_row * side;
      const int64_t left = tile % block.tiles.per_row * side;
      const int64_t width = std::min(side, block.windows.output_width - left);
      for (int64_t y = top; y < std::min(top + side, block.height); ++y, count += width) {
        const int64_t first =
            block.first_pixel(row / block.tiles.count) + (y * block.windows.output_width) + left;
        simd.windows.windows_to_rows(block.windows, first, width, gathered.from(count));
        std::iota(&pixels[count], &pixels[count] + width, first);
      }
    }
    if (count > 0) flush();
  }

  /// For shorts, a few tiles at a time are transformed into floats that stay in the nearest cache.
  int64_t floats_per_tile() const { return std::ssize(order_) * round_up(inputs_, 16); }
  int64_t tiles_together() const { return std::max<int64_t>(5'000 / floats_per_tile(), 1); }

  /// The block's tiles of the picture that `windows` has.
  void transform_slice(const simd::Routines& simd, const Block& block, const simd::Windows& windows,
                       const simd::TransformedTiles& out, bool* is_spoiled, float* scratch) const {
    simd::TileCheck check{matrices_.gains(block.group), matrices_.sure_gains(block.group),
                          block.height, is_spoiled};
    if (!encodes_) return winograd_.transform_input(windows, block.tiles, out, check);
    const simd::TransformedTiles floats{scratch, round_up(inputs_, 16), floats_per_tile()};
    const float* const gains = matrices_.transformed(block.group).gains();
    const int64_t together = tiles_together();
    for (int64_t tile = 0; tile < block.tiles.count; tile += together) {
      const int64_t count = std::min(together, block.tiles.count - tile);
      check.is_spoiled = is_spoiled + tile;
      winograd_.transform_input(windows, {block.tiles.first + tile, count, block.tiles.per_row},
                                floats, check);
      simd.shorts.encode_rows(count * std::ssize(order_), inputs_, {scratch, floats.plane_stride},
                              gains, {out.data + (tile * out.tile_stride), out.plane_stride});
    }
  }

  /// Flags the rows that read a spoiled tile.
  void transform(const simd::Routines& simd, const Block& block, simd::TransformedTiles out,
                 bool* is_spoiled, float* scratch) const {
    const int64_t tiles = block.tiles.count;
    const int64_t distance = tap_distance(block.slices.size);
    simd::Windows windows = block.windows;
    for (int64_t index = 0; index < input_slices(block.slices.size); ++index) {
      windows.input =
          block.windows.slice(block.slices.begin + (index % distance), index / distance);
      std::array<bool, kMostTiles> flags;
      transform_slice(simd, block, windows, out, flags.data(), scratch);
      out.data += tiles * out.tile_stride;
      for (int64_t kz = 0; kz < z_.kernel && windows.input.height > 0; ++kz) {
        const int64_t reader = index - (kz * distance);
        if (reader < 0 || reader >= block.slices.size) continue;
        for (int64_t tile = 0; tile < tiles; ++tile)
          is_spoiled[(reader * tiles) + tile] |= flags[tile];
      }
    }
  }

  void multiply_panel(const simd::Routines& simd, const Block& block, const PackedMatrix& matrix,
                      int64_t panel, const simd::TransformedTiles& in,
                      const simd::TransformedTiles& sums) const {
    const auto multiply_planes = simd.scheme(matrix.format).multiply_planes;
    const float* const next_panel = matrix.panel((panel + 1) % matrix.panels.count());
    simd::Product product{.rows = block.rows(),
                          .depth = ceil_divide(inputs_, values_per_word(matrix.format)),
                          .columns = sums.tile_stride,
                          .left = {in.data, in.tile_stride},
                          .panel = matrix.panel(panel),
                          .out = {sums.data, sums.tile_stride}};
    if (z_.kernel == 1) {
      return multiply_planes(product, {order_, in.plane_stride, sums.plane_stride, next_panel});
    }
    // A plane's sums stay in the nearest cache from one pass to the next.
    const simd::Source weights{product.panel, row_words() * sums.tile_stride};
    const int64_t per_tap = int64_t{winograd_.weights} * winograd_.weights;
    const int64_t rows_apart = tap_distance(block.slices.size) * block.tiles.count;
    for (auto plane = order_.begin(); plane != order_.end(); ++plane) {
      const float* const next_plane =
          plane + 1 != order_.end() ? weights[plane[1].panel] : next_panel;
      for (int64_t kz = 0; kz < z_.kernel; ++kz) {
        product.left.data = in.data + (kz * rows_apart * in.tile_stride);
        product.panel = weights[kz * per_tap];
        product.accumulate = kz > 0;
        multiply_planes(product, {{&*plane, 1},
                                  in.plane_stride,
                                  sums.plane_stride,
                                  kz + 1 < z_.kernel ? weights[((kz + 1) * per_tap) + plane->panel]
                                                     : next_plane});
      }
    }
  }

  void multiply_and_restore(const simd::Routines& simd, const Block& block,
                            const simd::TransformedTiles& in, float* scratch,
                            int64_t out_plane) const {
    const Panels& panels = matrices_[0].panels;
    const PackedMatrix matrix = matrices_.transformed(block.group);
    const int64_t width = block.windows.output_width;
    for (int64_t panel = block.panels.begin; panel < block.panels.end(); ++panel) {
      simd::TransformedTiles sums{scratch, out_plane, panels.padded_width(panel)};
      multiply_panel(simd, block, matrix, panel, in, sums);
      const int64_t column = panels.begin(panel);
      for (int64_t slice = 0; slice < block.slices.size; ++slice) {
        const int64_t pixel = block.first_pixel(slice);
        winograd_.transform_output(
            sums, block.tiles, matrix.bias + column, block.epilogue.from(pixel, column),
            {block.out[pixel] + column, block.height, width, panels.width(panel),
             width * block.out.stride, block.out.stride});
        sums.data += block.tiles.count * sums.tile_stride;
      }
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const simd::Windows all = windows(call);
    const Operand& out = call.outputs[0];
    const int64_t height = all.slices.output_height;
    const int64_t per_row = ceil_divide(all.output_width, winograd_.outputs);
    const int64_t tiles = per_row * ceil_divide(height, winograd_.outputs);
    const Panels& panels = matrices_[0].panels;

    const int64_t most_rows = most_tiles();
    const int64_t slabs = ceil_divide(
        slice_count(out),
        std::max(most_rows / tiles, z_.kernel > 1 && shares_slices(z_) ? kWinogradSlices : 1));
    const int64_t block_slices = ceil_divide(slice_count(out), slabs);

    // Tasks that share tiles each transform them, so tiles are shared only when there are too few.
    const int64_t threads = ceil_divide(stream.threads(), out.shape[0] * slabs * conv_.groups);
    int64_t blocks = ceil_divide(tiles, most_rows / block_slices);
    const int64_t shares = blocks % threads == 0 || blocks > 4 * threads
                               ? 1
                               : std::min(panels.count(), ceil_divide(threads, blocks));
    if (shares == 1) blocks = std::min(round_up(blocks, threads), tiles);

    const int64_t block_tiles = ceil_divide(tiles, blocks);
    const int64_t in_rows = input_slices(block_slices) * block_tiles;
    const int64_t planes = std::ssize(order_);
    // Floats lie plane by plane. Shorts lie tile by tile, as they are encoded.
    const int64_t float_row =
        inputs_ < 256 ? round_up(inputs_, stream.simd.lanes) : skewed(inputs_);
    const int64_t in_stride = encodes_ ? planes * row_words() : float_row;
    const int64_t in_plane = encodes_ ? row_words() : skewed(in_rows * in_stride);
    const int64_t in_size = encodes_ ? round_up(in_rows * in_stride, 16) + 16 : planes * in_plane;
    const int64_t out_plane = skewed(block_slices * block_tiles * panels.padded_width(0));
    const int64_t out_size =
        std::max(planes * out_plane, encodes_ ? tiles_together() * floats_per_tile() : 0);

    const auto run_task = [&](int64_t index, float* scratch) {
      const int64_t group = index / shares % conv_.groups;
      const int64_t slab = index / shares / conv_.groups / blocks;
      const int64_t item = slab / slabs;
      const Stretch stretch(tiles, blocks, index / shares / conv_.groups % blocks);
      const Block block{in_group(in_picture(all, call, item), group, conv_.groups),
                        {stretch.begin, stretch.size, per_row},
                        {slice_count(out), slabs, slab % slabs},
                        height,
                        group,
                        {panels.count(), shares, index % shares},
                        epilogue(call, item).from(0, group * outputs_),
                        pixel_rows<float>(out, item).from(0, group * outputs_)};
      const simd::TransformedTiles in{scratch, in_plane, in_stride};
      std::array<bool, kMostTiles> is_spoiled{};
      transform(stream.simd, block, in, is_spoiled.data(), scratch + in_size);
      const int64_t spoiled =
          std::count(is_spoiled.begin(), is_spoiled.begin() + block.rows(), true);
      if (spoiled < block.rows()) {
        multiply_and_restore(stream.simd, block, in, scratch + in_size, out_plane);
      }
      if (spoiled > 0) compute_directly(stream.simd, block, is_spoiled.data(), scratch);
    };
    stream.for_each(out.shape[0] * slabs * blocks * conv_.groups * shares,
                    std::max(in_size + out_size, direct_scratch()), run_task);
  }

  simd::Winograd winograd_;
  std::vector<simd::Planes::Plane> order_;
  GroupMatrices matrices_;
  simd::Slide z_;
  bool encodes_;
  std::string name_;
};

}  // namespace

KernelPtr make_winograd_conv(const ConvWeights& weights, const simd::Winograd& winograd,
                             Format format, Stream& stream) {
  return std::make_unique<WinogradConv>(weights, winograd, format, stream);
}

}  // namespace ferrule::cpu
