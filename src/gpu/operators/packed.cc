// Products with weights of 4 and 8 bits, which stay so on the device.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/format.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/product_launch.h"
#include "ops/elements.h"
#include "ops/products/transformer.h"

namespace ferrule::gpu {

#include "gpu/kernels/packed.params"

namespace {

constexpr int64_t kChunkBytes = 16;

/// One or more matrices of one size, as packed.params lays them out.
struct Strips {
  /// None if they are not constant, or too large for a kernel.
  static std::optional<Strips> pack(const Node& node, const ops::Packing& packing, int64_t matrices,
                                    Lowering& lowering);

  int64_t strips() const { return ceil_divide(columns, kStripColumns); }

  /// Takes the rows' walk and the epilogue from `p`. A tile of several rows has one matrix.
  void multiply(Encoder& encoder, PackedRowsParameters p, const Argument& bias,
                const Argument& residual, const Argument& choices) const;

  int64_t matrices;
  int64_t columns;  ///< Of each.
  StripLayout layout;
  Argument codes = {};
  Argument scales = {};
  Argument zeros = {};
};

std::optional<Strips> Strips::pack(const Node& node, const ops::Packing& packing, int64_t matrices,
                                   Lowering& lowering) {
  constexpr int64_t kMaxDepth = 1 << 19;  // For the kernels' loops.
  if (!ops::has_constant_packing(node) || !packing.is_regular() || matrices == 0 ||
      std::max(packing.depth, packing.block) > kMaxDepth) {
    return std::nullopt;
  }
  const int64_t chunks = ceil_divide(packing.bytes_for(packing.depth), kChunkBytes);
  const int64_t blocks = packing.blocks();
  const Value* zeros = node.inputs[ops::kZerosInput];
  Strips all{matrices,
             packing.columns / matrices,
             {to_int(packing.depth), to_int(packing.bits), to_int(chunks), to_int(blocks),
              to_divisor(packing.block), zeros != nullptr}};
  const int64_t padded_columns = matrices * all.strips() * kStripColumns;
  if (std::cmp_greater(padded_columns * chunks * kChunkBytes,
                       std::min<std::size_t>(lowering.driver().limits().argument_bytes, INT32_MAX)))
    return std::nullopt;

  // `bytes_of(column)` gives up to `count` items of `size` bytes.
  const auto interleave = [&](const Value* source, std::string_view what, int64_t count,
                              int64_t size, const auto& bytes_of) {
    const std::string form = format("{} in strips: {} x {} x {}, {} bits by {}", what, matrices,
                                    all.columns, packing.depth, packing.bits, packing.block);
    return lowering.pack(source, form, padded_columns * count * size, [&](std::span<std::byte> to) {
      for (int64_t column = 0; column < packing.columns; ++column) {
        const int64_t own = column % all.columns;
        const int64_t strip = (column / all.columns * all.strips()) + (own / kStripColumns);
        const std::span<const std::byte> from = bytes_of(column);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t place = (((strip * count) + i) * kStripColumns) + (own % kStripColumns);
          std::memcpy(&to[place * size], &from[i * size],
                      std::min(size, std::ssize(from) - (i * size)));
        }
      }
    });
  };
  const Value* codes = node.inputs[1];
  all.codes = interleave(codes, "codes", chunks, kChunkBytes, [&](int64_t column) {
    return codes->data.bytes().subspan(column * packing.column_bytes(), packing.column_bytes());
  });
  std::vector<double> numbers(blocks);
  std::vector<float> floats;
  const auto as_floats = [&] {
    floats.assign(numbers.begin(), numbers.end());
    return std::as_bytes(std::span(floats));
  };
  const Value* scales = node.inputs[ops::kScalesInput];
  all.scales = interleave(scales, "scales", blocks, sizeof(float), [&](int64_t column) {
    ops::load<double>(scales->data, numbers, column * blocks);
    return as_floats();
  });
  if (zeros == nullptr) return all;
  all.zeros = interleave(zeros, "zero points", blocks, sizeof(float), [&](int64_t column) {
    packing.load_zeros(zeros->data, column, numbers);
    return as_floats();
  });
  return all;
}

void Strips::multiply(Encoder& encoder, PackedRowsParameters p, const Argument& bias,
                      const Argument& residual, const Argument& choices) const {
  const Argument left = encoder.input(0);
  const int tile_rows = matrices > 1 || p.rows.count == 1 ? 1 : 4;
  p.weights = layout;
  p.columns = to_int(columns);
  p.is_wide = layout.depth % kRunDepth == 0 && has_aligned_matrices(left, p.rows, kPackedLeft);
  p.has_bias = bias.memory != nullptr;
  p.has_residual = residual.memory != nullptr;
  p.matrices = to_int(matrices);
  p.strips = to_int(strips());
  p.row_tiles = to_divisor(ceil_divide(p.rows.count, tile_rows));
  p.jobs = to_int(p.row_tiles.size * strips());
  encoder.launch(format("packed_{}_{}bit", tile_rows == 1 ? "row" : "rows", layout.bits),
                 {codes, scales, zeros, left, bias, residual, choices}, {encoder.output(0)}, p,
                 flat_groups(p.jobs));
}

/// Its operands are dense.
class PackedKernel : public Kernel {
 public:
  explicit PackedKernel(Strips weights) : weights_(std::move(weights)) {}

  bool has_packed(std::size_t input) const final {
    return input == 1 || input == ops::kScalesInput || input == ops::kZerosInput;
  }

  double flop(const Call& call) const final {
    return product_flop(call.outputs[0].shape, weights_.layout.depth);
  }

 protected:
  const Strips& weights() const { return weights_; }

 private:
  Strips weights_;
};

class PackedLinearKernel final : public PackedKernel {
 public:
  PackedLinearKernel(Strips weights, ops::Epilogue epilogue, Precision factors)
      : PackedKernel(std::move(weights)), epilogue_(std::move(epilogue)), factors_(factors) {}

  std::string_view name() const override { return "linear packed"; }

  void encode(const Call& call, Encoder& encoder) const override {
    // Writing the floats and reading them back moves 13 times the bytes of 4-bit weights.
    constexpr int64_t kFewRows = 32;
    const Strided& y = call.outputs[0];
    const Shape leading(y.shape.begin(), y.shape.end() - 1);
    const Strides left = broadcast_over(call.inputs[0], leading, {weights().layout.depth}).strides;
    const Strides residual = call.inputs[3].broadcast(y.shape).strides;
    if (element_count(leading) > kFewRows) {
      const Strides none(y.rank());
      return unpack_and_multiply(Axes(leading, {left, none, none, residual, y.strides}), encoder);
    }
    weights().multiply(encoder,
                       {.before = to_parameters(epilogue_.before),
                        .after = to_parameters(epilogue_.after),
                        .rows = Axes(leading, {y.strides, left, residual}).walk()},
                       encoder.input(2), encoder.input(3), {});
  }

 private:
  /// `axes` has the strides of a Product's slots. The innermost makes its rows.
  Product product_over(const Axes& axes) const {
    const Axes::Axis& rows = axes.all()[0];
    const auto strides = [&](int slot) {
      return PixelRows{.x = static_cast<uint>(rows.strides[slot]), .channel = 1};
    };
    Product product(factors_, epilogue_);
    product.rows = to_int(rows.size);
    product.depth = weights().layout.depth;
    product.channels = to_divisor(product.depth);
    product.across = single_tap(rows.size);
    product.down = single_tap(1);
    product.left = strides(kLeftSlot);
    product.right = {.column = static_cast<uint>(round_up(product.depth, 4)), .depth = 1};
    product.residual = strides(kResidualSlot);
    product.result = strides(kResultSlot);
    product.batch = Axes(std::vector(axes.all().begin() + 1, axes.all().end())).walk();
    return product;
  }

  /// A slab of columns at a time, which bounds the scratch memory.
  void unpack_and_multiply(const Axes& axes, Encoder& encoder) const {
    constexpr std::size_t kSlabBytes = 32 << 20;
    constexpr int64_t kColumnsApart = 16;  // So that each slab is as aligned as the first.
    const Strips& all = weights();
    Product product = product_over(axes);
    const int64_t pitch = product.right.column;
    const std::size_t bytes = std::min(kSlabBytes, encoder.driver().limits().argument_bytes / 2);
    const int64_t slabs = ceil_divide(all.columns * pitch, static_cast<int64_t>(bytes / 4));
    const int64_t slab = round_up(ceil_divide(all.columns, slabs), kColumnsApart);
    const Argument floats = encoder.scratch(sizeof(float) * slab * pitch);
    for (int64_t first = 0; first < all.columns; first += slab) {
      product.columns = to_int(std::min(slab, all.columns - first));
      const UnpackParameters p{all.layout, to_int(first), to_divisor(pitch / 4),
                               to_int(product.columns * pitch / 4)};
      encoder.launch("unpack", {all.codes, all.scales, all.zeros}, {floats}, p,
                     flat_groups(ceil_divide(p.count, kWalkThreads)));
      const auto from_first = [&](Argument argument) {
        if (argument.memory != nullptr) argument.origin += sizeof(float) * first;
        return argument;
      };
      product.arguments = {encoder.input(0), floats, from_first(encoder.input(2)),
                           from_first(encoder.input(3)), from_first(encoder.output(0))};
      product.launch(encoder);
    }
  }

  ops::Epilogue epilogue_;
  Precision factors_;
};

/// A mixture's experts. Each row reads the weights of its own.
class PackedGroupsKernel final : public PackedKernel {
 public:
  using PackedKernel::PackedKernel;

  std::string_view name() const override { return "grouped packed"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& choices = call.inputs[2];
    const auto words = static_cast<int64_t>(element_size(choices.type) / 4);
    const Axes rows(choices.shape, {call.outputs[0].strides,
                                    {weights().layout.depth, 0},
                                    {0, 0},
                                    {choices.shape[1] * words, words}});
    weights().multiply(encoder, {.before = to_parameters({}), .rows = rows.walk()},
                       encoder.input(3), {}, encoder.input(2));
  }
};

}  // namespace

KernelPtr lower_packed(const Node& node, Lowering& lowering) {
  if (node.inputs[0]->type != DataType::Float32) return nullptr;
  if (const auto* op = node.as<ops::Linear>(); op != nullptr && op->packing) {
    std::optional<Strips> weights = Strips::pack(node, *op->packing, 1, lowering);
    if (!weights) return nullptr;
    return std::make_unique<PackedLinearKernel>(*std::move(weights), op->epilogue,
                                                factors_for(lowering));
  }
  // Only QMoE makes these, and its choices are always in range.
  const auto* op = node.as<ops::GroupedMatMul>();
  if (op == nullptr || !op->packing || !node.inputs[1]->is_constant()) return nullptr;
  std::optional<Strips> weights =
      Strips::pack(node, *op->packing, node.inputs[1]->data.shape()[0], lowering);
  return weights ? std::make_unique<PackedGroupsKernel>(*std::move(weights)) : nullptr;
}

}  // namespace ferrule::gpu
