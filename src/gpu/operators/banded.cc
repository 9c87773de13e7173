// A decoder's attention: with spans, a band, sinks or a soft cap, and over keys that heads share.
#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "gpu/operators/attention.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/product_launch.h"
#include "ops/products/attention.h"

namespace ferrule::gpu {

#include "gpu/kernels/banded.params"

namespace {

/// By slot, over the output's leading axes. Keys and values have a row for each key.
using Views = std::array<Strided, kBandedOperands>;

/// Fills in the strides, and gives the number of matrices.
int64_t arrange_heads(BandedParameters& p, const Views& views) {
  const std::size_t down = views[kBandedResult].rank() - 2;
  const auto axis_at = [&](std::size_t axis) {
    BandedAxis made{to_divisor(views[kBandedResult].shape[axis]), {}};
    for (int slot = 0; slot < kBandedOperands; ++slot)
      made.strides[slot] = to_int(step_along(views[slot], axis));
    return made;
  };
  std::ranges::copy(axis_at(down).strides, p.row_strides);
  std::ranges::copy(axis_at(down + 1).strides, p.column_strides);
  p.sharers = {to_divisor(1), {}};
  std::ranges::fill(p.matrices, p.sharers);
  int64_t matrices = 1;
  int used = 0;
  for (std::size_t index = down; index-- > 0;) {
    const BandedAxis axis = axis_at(index);
    if (axis.extent.size == 1) continue;
    const bool shares =
        (axis.strides[kBandedKeys] | axis.strides[kBandedValues] | axis.strides[kBandedSpans]) == 0;
    if (shares && p.sharers.extent.size == 1) {
      p.sharers = axis;
      continue;
    }
    if (used == kBandedAxes) unsupported("the attention has too many axes for a GPU kernel");
    p.matrices[used++] = axis;
    matrices *= axis.extent.size;
  }
  return matrices;
}

bool is_wide(const BandedParameters& p, int slot, int columns, const Argument& argument) {
  const auto keeps_fours = [&](const BandedAxis& axis) { return axis.strides[slot] % 4 == 0; };
  return p.column_strides[slot] == 1 && (columns | p.row_strides[slot]) % 4 == 0 &&
         argument.starts_on_four() && std::ranges::all_of(p.matrices, keeps_fours);
}

/// Enough to fill the device and to keep loops short. Merging takes about as long as a block.
int64_t count_parts(const Driver& driver, int64_t tiles, const BandedParameters& p) {
  constexpr int64_t kMaxTurns = 50'000;
  constexpr int64_t kMaxUsefulParts = 64;
  const int64_t blocks = ceil_divide(p.key_count, kBandedBlock);
  // Of a thread's loops in one block, if it reads an element at a time.
  const int64_t turns = 64 + p.depth + (int64_t{2} * p.fours.size);
  const int64_t filling = 4 * int64_t{driver.limits().compute_units} / tiles;
  return std::max({int64_t{1}, std::min({filling, blocks > 2 ? blocks : 1, kMaxUsefulParts}),
                   ceil_divide(blocks, kMaxTurns / turns)});
}

class BandedKernel final : public StridedKernel {
 public:
  using Attention = ops::Attention;

  explicit BandedKernel(const Attention::Settings& settings) : settings_(settings) {}

  std::string_view name() const override { return "attention banded"; }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    return attended_order(*inputs[0], output);
  }

  void encode(const Call& call, Encoder& encoder) const override {
    constexpr int64_t kMaxKeys = 1 << 24;
    const Strided& out = call.outputs[0];
    const Shape heads(out.shape.begin(), out.shape.end() - 2);
    const int64_t queries = out.shape[heads.size()];
    const int64_t keys = call.inputs[Attention::kKeys].shape.back();
    const int64_t depth = call.inputs[Attention::kQueries].shape.back();
    const int64_t width = out.shape.back();
    if (std::max(depth, width) > kBandedLargest || std::max(queries, keys) > kMaxKeys) {
      unsupported("attention over {} keys of size {} is too large for a GPU kernel", keys,
                  std::max(depth, width));
    }
    const Operand& mask = call.inputs[Attention::kMask];
    const int64_t mask_width = mask.rank() > 0 ? mask.shape.back() : 1;
    const auto view = [&](Attention::Input input, int64_t rows, int64_t columns) {
      return broadcast_over(call.inputs[input], heads, {rows, columns});
    };
    AxisOrder swapped = row_major(out.rank());
    std::swap(swapped.back(), swapped[heads.size()]);

    BandedParameters p = parameters();
    const int64_t matrices = arrange_heads(
        p, {view(Attention::kQueries, queries, depth),
            view(Attention::kKeys, depth, keys).permuted(swapped),
            view(Attention::kValues, keys, width), view(Attention::kMask, queries, mask_width),
            view(Attention::kSpans, 1, 3), view(Attention::kSinks, 1, 1), out});
    p.rows = to_int(queries * p.sharers.extent.size);
    p.all_rows = to_int(matrices * p.rows);
    p.key_count = to_int(mask_width == 1 ? keys : std::min(keys, mask_width));
    p.depth = to_int(depth);
    p.width = to_int(width);
    p.has_mask = static_cast<bool>(mask);
    p.has_spans = static_cast<bool>(call.inputs[Attention::kSpans]);
    p.has_sinks = static_cast<bool>(call.inputs[Attention::kSinks]);
    launch(p, matrices, encoder);
  }

 private:
  BandedParameters parameters() const {
    const auto reach = [](int64_t keys) {
      constexpr int64_t kAll = int64_t{4} * kBandedFar;
      return to_int(keys < 0 ? kAll : std::min(keys, kAll));
    };
    return {.before = reach(settings_.band.before),
            .after = reach(settings_.band.after),
            .scale = settings_.scale,
            .cap = settings_.cap,
            .zeroes_blind = settings_.zeroes == Attention::Zeroes::Blind,
            .zeroes_all = settings_.zeroes == Attention::Zeroes::All};
  }

  static void launch(BandedParameters p, int64_t matrices, Encoder& encoder) {
    constexpr int64_t kMergeThreads = 64;
    const Argument keys = encoder.input(Attention::kKeys);
    const Argument values = encoder.input(Attention::kValues);
    const Argument sinks = encoder.input(Attention::kSinks);
    p.wide_keys = is_wide(p, kBandedKeys, p.depth, keys);
    p.wide_values = is_wide(p, kBandedValues, p.width, values);
    p.fours = to_divisor(std::bit_ceil(static_cast<uint>(ceil_divide(p.width, 4))));
    const bool is_small_tile = p.rows <= 8 || p.depth > kBandedLarge;
    p.tiles = to_divisor(ceil_divide(p.rows, is_small_tile ? 4 : 16));
    p.parts = to_divisor(count_parts(encoder.driver(), matrices * p.tiles.size, p));
    p.jobs = to_int(matrices * p.tiles.size * p.parts.size);

    const bool is_cut = p.parts.size > 1;
    const int64_t records = int64_t{p.all_rows} * p.parts.size;
    const Argument result =
        is_cut ? encoder.scratch(to_int(records * 16 * (1 + p.fours.size))) : encoder.output(0);
    encoder.launch(is_small_tile ? "banded_4" : "banded_16",
                   {encoder.input(Attention::kQueries), keys, values,
                    encoder.input(Attention::kMask), encoder.input(Attention::kSpans), sinks},
                   {result, p.has_spans != 0 ? encoder.fault() : Argument{}}, p,
                   flat_groups(p.jobs));
    if (!is_cut) return;
    encoder.launch("banded_merge", {result, {}, {}, {}, {}, sinks}, {encoder.output(0), {}}, p,
                   flat_groups(ceil_divide(int64_t{p.all_rows} * p.fours.size, kMergeThreads)));
  }

  Attention::Settings settings_;
};

}  // namespace

KernelPtr lower_banded(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<ops::Attention>();
  if (op == nullptr || node.inputs[ops::Attention::kKeys]->type == DataType::BFloat16)
    return nullptr;
  return std::make_unique<BandedKernel>(op->settings);
}

}  // namespace ferrule::gpu
