#include "gpu/operators/product_launch.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "ops/elements.h"

namespace ferrule::gpu {
namespace {

static_assert(static_cast<int>(Precision::Tf32) == kFactorsTf32 &&
              static_cast<int>(Precision::Float16) == kFactorsFloat16);

/// As `round_to_tf32` in the kernels does.
float nearest_tf32(float x) {
  const uint bits = std::isnan(x) ? 0x7FC00000 : std::bit_cast<uint>(x) + 0x1000;
  return std::bit_cast<float>(bits & 0xFFFFE000);
}

/// An operand's `is_wide`, if it has so many channels and lies in this slot.
int width_of(const PixelRows& strides, int channels, const Product& product, int slot) {
  const Argument& argument = product.arguments[slot];
  const auto comes_in = [&](uint count) {
    return strides.channel == 1 &&
           (channels | strides.image | strides.y | strides.x) % count == 0 &&
           has_aligned_matrices(argument, product.batch, slot, count);
  };
  if (argument.is_half && comes_in(8)) return kEightHalves;
  return comes_in(4) ? 1 : 0;
}

/// Whether a product's time goes into reading its columns, and they are long enough to share out.
bool has_few_rows(const ProductParameters& product) {
  return product.rows <= 4 && product.depth >= 64 && product.depth <= (1 << 22);
}

}  // namespace

Strided broadcast_over(const Strided& view, Shape leading, const Shape& last) {
  leading.insert(leading.end(), last.begin(), last.end());
  return view.broadcast(leading);
}

bool has_aligned_matrices(const Argument& argument, const Walk& batch, int slot, uint elements) {
  const auto is_aligned = [&](const WalkAxis& axis) { return axis.strides[slot] % elements == 0; };
  const std::size_t bytes = std::size_t{elements} * (argument.is_half ? 2 : 4);
  return argument.memory != nullptr && argument.origin % bytes == 0 &&
         std::ranges::all_of(batch.axes, is_aligned);
}

Halves halves_in_product(Precision factors, std::size_t input) {
  if (factors != Precision::Float16 || input == kBiasSlot) return Halves::Refused;
  return input == kResidualSlot ? Halves::Accepted : Halves::Wanted;
}

std::optional<PackedColumns> pack_columns(Lowering& lowering, const Value& weights,
                                          std::string_view form, const Strided& view,
                                          std::size_t column_axes, Precision factors) {
  const int64_t columns = element_count(std::span(view.shape).first(column_axes));
  const int64_t depth = element_count(std::span(view.shape).subspan(column_axes));
  const int64_t pitch = round_up(depth, kDepthBlock);
  const int64_t words = factors == Precision::Float16 ? pitch / 2 : pitch;
  const auto bytes = static_cast<std::size_t>(4 * columns * words);
  if (bytes > std::min<std::size_t>(lowering.driver().limits().argument_bytes, INT32_MAX)) {
    return std::nullopt;
  }
  const auto fill = [&](std::span<std::byte> out) {
    const Shape shape{columns, pitch};
    const bool halves = factors == Precision::Float16;
    Tensor floats = halves ? Tensor(DataType::Float32, shape)
                           : Tensor::view(DataType::Float32, shape, out.data());
    Strided padded = Strided::dense(view.shape);
    for (int64_t& stride : std::span(padded.strides).first(column_axes)) {
      stride = stride / depth * pitch;
    }
    copy_strided(sizeof(float), weights.data.bytes().data(), view, floats.bytes().data(), padded);
    if (halves) {
      Tensor narrow = Tensor::view(DataType::Float16, shape, out.data());
      ops::convert(floats, narrow);
    } else if (factors == Precision::Tf32) {
      for (float& x : floats.data<float>()) x = nearest_tf32(x);
    }
  };
  return PackedColumns{
      lowering.pack(&weights, form, bytes, fill),
      {.column = static_cast<uint>(words), .depth = 1, .is_wide = 1, .is_packed = 1}};
}

ConvAxis single_tap(int64_t size) {
  const Divisor one = to_divisor(1);
  return {static_cast<uint>(to_int(size)), to_divisor(size), one, one, 0, 0};
}

Product::Product(Precision precision, const ops::Epilogue& epilogue) : ProductParameters{} {
  factors = static_cast<int>(precision);
  batch = Axes({}).walk();
  scale = residual_scale = 1;
  before = to_parameters(epilogue.before);
  after = to_parameters(epilogue.after);
}

void Product::launch(Encoder& encoder) const {
  if (has_few_rows(*this)) {
    run(encoder, "product_row", cut(rows, 4, depth), 1);
    return;
  }
  launch(encoder, choose_tiling(encoder.driver(), static_cast<Precision>(factors),
                                {batch.count, rows, columns, depth}));
}

void Product::launch(Encoder& encoder, const Tiling& tiling) const {
  const Tile& tile = *tiling.tile;
  ProductParameters tiles = cut(ceil_divide(rows, tile.rows), tile.columns, tiling.split_depth);
  const int splits = tiles.jobs.splits.size;
  if (splits == 1) {
    run(encoder, tile.variant, tiles, 1);
    return;
  }

  // Each split stores its plain sums, densely and with whole fours, and a second launch adds them.
  const auto pitch = static_cast<uint>(round_up(columns, 4));
  const auto width = static_cast<uint>(across.outputs.size);
  tiles.result = {pitch * width * down.outputs.size, pitch * width, pitch, 1, 1};
  int64_t floats = int64_t{rows} * pitch;
  for (WalkAxis& axis : std::span(tiles.batch.axes, batch.rank)) {
    axis.strides[kResultSlot] = to_int(floats);
    floats *= axis.extent.size;
  }
  tiles.jobs.split_stride = to_int(floats);
  tiles.has_bias = tiles.has_residual = 0;
  tiles.scale = 1;
  tiles.before = to_parameters({});
  const Argument parts = encoder.scratch(sizeof(float) * to_int(floats * splits));
  encoder.launch(tile.variant, {arguments[kLeftSlot], arguments[kRightSlot], {}, {}}, {parts},
                 tiles, flat_groups(tiles.jobs.count));

  Product sum = *this;
  sum.depth = splits;
  sum.arguments[kLeftSlot] = parts;
  sum.arguments[kRightSlot] = {};
  sum.launch_by_fours(encoder, "product_sum", rows);
}

void Product::launch_by_fours(Encoder& encoder, std::string_view variant, int64_t row_tiles) const {
  constexpr int64_t kThreads = 128;
  run(encoder, variant, cut(row_tiles, 4, depth), kThreads);
}

bool Product::is_left_wide() const { return width_of(left, channels.size, *this, kLeftSlot) != 0; }

ProductParameters Product::cut(int64_t row_tiles, int64_t tile_columns, int64_t split_depth) const {
  const auto is_aligned = [&](int slot) {
    return has_aligned_matrices(arguments[slot], batch, slot);
  };
  ProductParameters all = *this;
  all.has_bias = arguments[kBiasSlot].memory != nullptr;
  if (is_aligned(kBiasSlot) && columns % 4 == 0) all.has_bias = kWideBias;
  all.has_residual = arguments[kResidualSlot].memory != nullptr;
  all.left.is_wide = width_of(left, channels.size, *this, kLeftSlot);
  all.right.is_wide = right.is_packed != 0 || (right.depth == 1 && depth % 4 == 0 &&
                                               right.column % 4 == 0 && is_aligned(kRightSlot));
  all.residual.is_wide = width_of(residual, columns, *this, kResidualSlot);
  all.result.is_wide = width_of(result, columns, *this, kResultSlot);

  const int64_t column_tiles = ceil_divide(columns, tile_columns);
  const int64_t splits = split_depth < depth ? ceil_divide(depth, split_depth) : 1;
  all.jobs = {.count = to_int(int64_t{batch.count} * row_tiles * column_tiles * splits),
              .column_tiles = to_divisor(column_tiles),
              .row_tiles = to_divisor(row_tiles),
              .splits = to_divisor(splits),
              .split_depth = to_int(split_depth),
              .split_stride = 0};
  return all;
}

void Product::run(Encoder& encoder, std::string_view variant, const ProductParameters& parameters,
                  int64_t jobs_per_group) const {
  encoder.launch(
      variant,
      {arguments[kLeftSlot], arguments[kRightSlot], arguments[kBiasSlot], arguments[kResidualSlot]},
      {arguments[kResultSlot]}, parameters,
      flat_groups(ceil_divide(parameters.jobs.count, jobs_per_group)));
}

double product_flop(const Shape& output, int64_t depth) {
  return 2.0 * static_cast<double>(element_count(output)) * static_cast<double>(depth);
}

}  // namespace ferrule::gpu
