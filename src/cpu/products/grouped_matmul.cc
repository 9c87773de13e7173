// GroupedMatMul: the rows that choose one matrix are gathered, and go through it together.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/products/product.h"
#include "cpu/products/strips.h"
#include "cpu/simd/elementwise.h"
#include "ops/products/transformer.h"
#include "ops/rules.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The output's rows, sorted by the group that each chooses and cut into blocks of one group.
struct RowsByGroup {
  RowsByGroup(const Operand& choices, int64_t count, int64_t most_rows)
      : groups(to_integers(runtime::to_tensor(choices))), order(groups.size()) {
    for (const int64_t group : groups) {
      if (group < 0 || group >= count)
        invalid("index {} is out of range for {} groups", group, count);
    }
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return groups[row]; });
    for (const int64_t& row : order) {
      const bool joins = !blocks.empty() && std::ssize(blocks.back()) < most_rows &&
                         groups[blocks.back().front()] == groups[row];
      if (joins) {
        blocks.back() = {blocks.back().data(), blocks.back().size() + 1};
      } else {
        blocks.emplace_back(&row, 1);
      }
    }
  }

  std::vector<int64_t> groups;
  std::vector<int64_t> order;
  std::vector<std::span<const int64_t>> blocks;
};

double grouped_flop(const Call& call) {
  return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
         static_cast<double>(call.inputs[0].shape[1]);
}

class PackedGroupsKernel final : public Kernel {
 public:
  PackedGroupsKernel(const Node& node, const ops::Packing& packing, const Lowering& lowering)
      : count_(node.inputs[1]->data.shape()[0]),
        weights_(node, packing, count_, node.inputs[3], lowering) {}

  std::string_view name() const override { return weights_.name(); }
  bool has_packed(std::size_t input) const override { return input != 0 && input != 2; }
  double flop(const Call& call) const override { return grouped_flop(call); }

 private:
  static constexpr int64_t kMostRows = 11 * kWholeTiles;

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& x = call.inputs[0];
    const Operand& out = call.outputs[0];
    const int64_t depth = x.shape[1];
    const int64_t columns = out.shape[2];
    const RowsByGroup sorted(call.inputs[2], count_, kMostRows);
    const int64_t most_rows = std::min(kMostRows, std::ssize(sorted.order));
    const simd::Sink left{stream.staging(most_rows * (depth + columns)), depth};
    const simd::Sink sums{left[most_rows], columns};
    for (const std::span<const int64_t> rows : sorted.blocks) {
      const int64_t count = std::ssize(rows);
      const auto as_operand = [&](simd::Sink matrix) {
        return Operand{Strided::dense({count, matrix.stride}), DataType::Float32,
                       reinterpret_cast<std::byte*>(matrix.data)};
      };
      for (int64_t r = 0; r < count; ++r)
        std::copy_n(x.first<float>() + (rows[r] / out.shape[1] * depth), depth, left[r]);
      apply_weights(stream, as_operand(left), weights_.matrix(sorted.groups[rows.front()]),
                    {{}, {}, as_operand(sums)});
      for (int64_t r = 0; r < count; ++r)
        std::copy_n(sums[r], columns, out.first<float>() + (rows[r] * columns));
    }
  }

  int64_t count_;
  StripWeights weights_;
};

class GroupedMatMulKernel final : public Kernel {
 public:
  explicit GroupedMatMulKernel(const ops::GroupedMatMul& op) : op_(op) {}

  std::string_view name() const override { return "grouped matmul"; }

  double flop(const Call& call) const override { return grouped_flop(call); }

 private:
  static constexpr int64_t kMostRows = 4 * kWholeTiles;
  static constexpr int64_t kMostColumns = 256;

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& weights = call.inputs[1];
    const Operand& bias = call.inputs[3];
    const Operand& out = call.outputs[0];
    const int64_t depth = x.shape[1];
    const int64_t columns = out.shape[2];
    if (depth == 0) return runtime::run_plain(op_, call, stream);
    const RowsByGroup sorted(call.inputs[2], weights.shape[0], kMostRows);

    const DenormalsFlushed flushed;
    const simd::Routines& simd = stream.simd;
    const int64_t parts = ceil_divide(columns, kMostColumns);
    const int64_t most_rows = std::min(kMostRows, std::ssize(sorted.order));
    const int64_t panel_width = simd.scheme(Format::Floats).panel_vectors * simd.lanes;
    const int64_t scratch_floats =
        (most_rows * (skewed(depth) + kMostColumns)) + (depth * panel_width);
    stream.for_each(
        std::ssize(sorted.blocks) * parts, scratch_floats, [&](int64_t index, float* scratch) {
          const std::span<const int64_t> rows = sorted.blocks[index / parts];
          const int64_t count = std::ssize(rows);
          const int64_t group = sorted.groups[rows.front()];
          const int64_t column = index % parts * kMostColumns;
          const int64_t width = std::min(kMostColumns, columns - column);
          const simd::Left stored{weights.first<float>() + (group * depth * columns),
                                  weights.shape[2]};
          const simd::Left right = (op_.transposed ? stored.transposed() : stored).from(0, column);
          const simd::Sink left{scratch, skewed(depth)};
          const simd::Sink sums{left[most_rows], kMostColumns};
          const bool is_unpacked = is_unpacked_faster(count, right);
          for (int64_t r = 0; r < count; ++r) {
            std::copy_n(x.first<float>() + (rows[r] / out.shape[1] * depth), depth, left[r]);
          }
          if (is_unpacked)
            simd.multiply_unpacked({count, depth, width, {left.data, left.stride}, right, sums});
          for (int64_t c = 0; c < width && !is_unpacked; c += panel_width) {
            const PackedMatrix panel =
                pack_computed(simd, right.from(0, c),
                              {{simd, std::min(panel_width, width - c)}, depth}, sums[most_rows]);
            multiply(simd, count, {left.data, left.stride}, panel, panel.panels.all(),
                     {{}, sums.from(0, c)});
          }
          const simd::Source added{bias ? bias.first<float>() + (group * columns) + column
                                        : nullptr};
          for (int64_t r = 0; r < count; ++r) {
            simd.elementwise.apply_epilogue(1, width, {sums[r]}, {.residual = added},
                                            {out.first<float>() + (rows[r] * columns) + column});
          }
        });
  }

  ops::GroupedMatMul op_;
};

}  // namespace

KernelPtr lower_grouped_matmul(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::GroupedMatMul>();
  if (op == nullptr) return nullptr;
  if (!op->packing) return std::make_unique<GroupedMatMulKernel>(*op);
  const Value* bias = node.inputs[3];
  if (!ops::has_constant_packing(node) || (bias != nullptr && !bias->is_constant())) return nullptr;
  return std::make_unique<PackedGroupsKernel>(node, *op->packing, lowering);
}

}  // namespace ferrule::cpu
