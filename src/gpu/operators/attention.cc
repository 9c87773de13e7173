// Attention in one launch. The scores never exist whole.
#include "gpu/operators/attention.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/product_launch.h"
#include "ops/products/attention.h"

namespace ferrule::gpu {

#include "gpu/kernels/attention.params"

namespace {

constexpr AttentionTile kPlainAttentionTile{"attention", Precision::Float32, 32, 64};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const ops::Attention& op, Precision factors)
      : settings_(op.settings), factors_(factors) {}

  std::string_view name() const override { return "attention"; }
  bool writes_halves() const override { return true; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    return attended_order(*inputs[0], output);
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

  double flop(const Call& call) const override {
    Shape scores = call.outputs[0].shape;
    const int64_t width = std::exchange(scores.back(), 1);
    return product_flop(scores, call.inputs[1].shape.back()) *
           static_cast<double>(call.inputs[0].shape.back() + width);
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Strided& out = call.outputs[0];
    const std::size_t down = out.rank() - 2;
    AttentionParameters p{};
    p.query_count = to_int(out.shape[down]);
    p.key_count = to_int(call.inputs[1].shape.back());
    p.depth = to_int(call.inputs[0].shape.back());
    p.width = to_int(out.shape.back());
    expect_short_loops(p);

    const Shape heads(out.shape.begin(), out.shape.end() - 2);
    const Strided queries = broadcast_over(call.inputs[0], heads, {p.query_count, p.depth});
    const Strided keys = broadcast_over(call.inputs[1], heads, {p.depth, p.key_count});
    const Strided values = broadcast_over(call.inputs[2], heads, {p.key_count, p.width});
    const Strided mask = broadcast_over(call.inputs[3], heads, {p.query_count, p.key_count});
    p.batch =
        Axes(heads, {queries.strides, keys.strides, values.strides, mask.strides, out.strides})
            .walk();
    const auto strides = [&](int slot, const Strided& view, std::size_t rows, std::size_t columns) {
      const Argument argument = slot == kAttendedSlot ? encoder.output(0) : encoder.input(slot);
      MatrixStrides result{wrapped_stride(view, rows), wrapped_stride(view, columns), 0};
      result.is_wide = result.column == 1 && result.row % 4 == 0 && view.shape[columns] % 4 == 0 &&
                       has_aligned_matrices(argument, p.batch, slot);
      return result;
    };
    p.queries = strides(kQueriesSlot, queries, down, down + 1);
    p.keys = strides(kKeysSlot, keys, down + 1, down);
    p.values = strides(kValuesSlot, values, down, down + 1);
    p.mask = strides(kMaskSlot, mask, down, down + 1);
    p.attended = strides(kAttendedSlot, out, down, down + 1);
    p.scale = settings_.scale;
    p.has_mask = static_cast<bool>(call.inputs[3]);
    p.zero_nans = settings_.zeroes == ops::Attention::Zeroes::All || p.key_count == 0;

    const AttentionTile& tile = choose_tile(encoder.driver(), std::max(p.depth, p.width));
    p.column_tiles = to_divisor(ceil_divide(p.width, tile.columns));
    p.query_tiles = to_divisor(ceil_divide(p.query_count, tile.queries));
    p.jobs = to_int(int64_t{p.batch.count} * p.query_tiles.size * p.column_tiles.size);
    encoder.launch(tile.variant,
                   {encoder.input(0), encoder.input(1), encoder.input(2), encoder.input(3)},
                   {encoder.output(0)}, p, flat_groups(p.jobs));
  }

 private:
  /// The plain tile's loops turn once for each four keys, and for each four of the depth in
  /// each 64.
  static void expect_short_loops(const AttentionParameters& p) {
    if (ceil_divide(p.key_count, 64) * (32 + (p.depth / 3)) > 60'000) {
      unsupported("attention over {} keys of size {} is too long for a GPU kernel", p.key_count,
                  p.depth);
    }
  }

  const AttentionTile& choose_tile(const Driver& driver, int head) const {
    for (const AttentionTile& tile : kTensorAttentionTiles) {
      if (tile.factors == factors_ && head <= tile.columns && driver.has(tile.variant)) return tile;
    }
    return kPlainAttentionTile;
  }

  ops::Attention::Settings settings_;
  Precision factors_;
};

}  // namespace

AxisOrder attended_order(const Strided& queries, const Shape& output) {
  const AxisOrder order = queries.order();
  const bool follows = order.size() == output.size() && order.back() == output.size() - 1;
  return follows ? order : row_major(output.size());
}

KernelPtr lower_attention(const Node& node, Lowering& lowering) {
  using ops::Attention;
  const auto* op = node.as<Attention>();
  if (op == nullptr || op->settings.band.is_limited() || op->settings.cap > 0 ||
      op->settings.zeroes == Attention::Zeroes::Blind ||
      node.inputs[Attention::kSpans] != nullptr || node.inputs[Attention::kSinks] != nullptr ||
      node.inputs[Attention::kKeys]->type != DataType::Float32) {
    return nullptr;
  }
  return std::make_unique<AttentionKernel>(*op, lowering.precision());
}

}  // namespace ferrule::gpu
