// Linear and MatMul.
#include "cpu/product.h"

#include <algorithm>
#include <array>

#include "cpu/rows.h"
#include "ops/matmul.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The operand repeated to `shape`, but for its last `kept` axes.
Operand broadcast_leading(const Operand& operand, Shape shape, std::size_t kept) {
  std::copy_n(operand.shape.rbegin(), kept, shape.rbegin());
  return {operand.broadcast(shape), operand.type, operand.buffer};
}

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Node& node, const ops::Linear& op, const Lowering& lowering)
      : epilogue_(op.epilogue),
        matrix_{{lowering.stream.simd, node.inputs[1]->data.shape()[op.transposed ? 0 : 1]},
                node.inputs[1]->data.shape()[op.transposed ? 1 : 0]},
        weights_(Floats::shared(lowering.packed, node.inputs[1],
                                op.transposed ? "transposed" : "matrix", matrix_.size(),
                                [&](float* out) { pack(node, op, lowering.stream, out); })),
        bias_(Floats::padded(constant_floats(node.inputs[2]), matrix_.panels.columns(),
                             matrix_.panels.padded_columns())) {
    matrix_.data = weights_.data();
    matrix_.bias = bias_.data();
  }

  std::string_view name() const override { return "linear"; }
  bool has_packed(std::size_t input) const override { return input == 1 || input == 2; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (view.is_dense()) return std::nullopt;
    if (input == 0) {
      // Rows that come a few at a time would each pay for reading all the weights.
      constexpr int64_t kLeastRun = 48;
      const RowWalk walk({line_starts(view, view.rank() - 1)});
      if (view.order() != row_major(view.rank()) ||
          (walk.rows() > 1 && walk.length() < kLeastRun)) {
        return row_major(view.rank());
      }
    }
    return needs_rows(view);
  }

  bool can_write(const Strided& view) const override { return !needs_rows(view); }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(matrix_.depth);
  }

 private:
  void pack(const Node& node, const ops::Linear& op, Stream& stream, float* out) const {
    const float* values = constant_floats(node.inputs[1]);
    const simd::Left source = op.transposed ? simd::Left{values, 1, matrix_.depth}
                                            : simd::Left{values, matrix_.panels.columns(), 1};
    stream.for_stretches(
        matrix_.panels.count(), matrix_.depth * 16, [&](int64_t begin, int64_t end) {
          for (int64_t panel = begin; panel < end; ++panel) {
            pack_panel(stream.simd, source, {matrix_.panels, matrix_.depth, out}, panel);
          }
        });
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& out = call.outputs[0];
    const Operand& residual = call.inputs[3];
    apply_weights(stream, broadcast_leading(call.inputs[0], out.shape, 1), matrix_, epilogue_,
                  residual ? broadcast_leading(residual, out.shape, 1) : residual, out);
  }

  ops::Epilogue epilogue_;
  PackedMatrix matrix_;
  Floats weights_;
  Floats bias_;
};

/// For each of `matrices`, whose operands are those of out, a and b.
void multiply_unpacked(Stream& stream, const RowWalk& matrices, const Operand& a, const Operand& b,
                       const Operand& out) {
  constexpr int64_t kColumns = 256;
  const std::size_t down = out.rank() - 2;
  const int64_t depth = a.shape.back();
  const int64_t parts = ceil_divide(out.shape.back(), kColumns);
  const int64_t work =
      std::min(out.shape.back(), kColumns) * std::min<int64_t>(depth, INT32_MAX) / 2;
  stream.for_stretches(
      matrices.rows() * matrices.length() * parts, work, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const auto at = position_offsets(matrices, index / parts);
          const int64_t column = index % parts * kColumns;
          const simd::Left right{b.elements<float>() + at[2] + (column * b.strides.back()),
                                 b.strides[down], b.strides.back()};
          for (int64_t row = 0; row < out.shape[down]; ++row) {
            stream.simd.multiply_row(
                depth, std::min(kColumns, out.shape.back() - column),
                a.elements<float>() + at[1] + (row * a.strides[down]), right,
                out.elements<float>() + at[0] + (row * out.strides[down]) + column);
          }
        }
      });
}

/// A product of two computed tensors. Each task packs the panels that it needs.
class MatMulKernel final : public Kernel {
 public:
  std::string_view name() const override { return "matmul"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? needs_rows(view) : std::nullopt;
  }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(call.inputs[0].shape.back());
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& out = call.outputs[0];
    const int64_t depth = call.inputs[0].shape.back();
    if (call.inputs[0].rank() < 2 || call.inputs[1].rank() < 2 || depth == 0) {
      runtime::run_plain(ops::MatMul(), call);
      return;
    }
    const Operand a = broadcast_leading(call.inputs[0], out.shape, 2);
    const Operand b = broadcast_leading(call.inputs[1], out.shape, 2);
    const std::size_t down = out.rank() - 2;
    const std::size_t across = down + 1;
    const auto corners = [&](const Strided& view) {
      return line_starts(line_starts(view, down), across);
    };
    const RowWalk matrices({corners(out), corners(a), corners(b)});
    if (is_unpacked_faster(out.shape[down], {nullptr, b.strides[down], b.strides[across]})) {
      multiply_unpacked(stream, matrices, a, b, out);
      return;
    }
    const PackedMatrix whole{{stream.simd, out.shape[across]}, depth};
    const Blocking blocking(stream, matrices.rows() * matrices.length(), out.shape[down],
                            rows_in_cache(depth), whole);
    const int64_t scratch_floats = depth * whole.panels.padded_width(0);
    stream.for_each(blocking.tasks(), scratch_floats, [&](int64_t index, float* scratch) {
      const auto [matrix, rows, panels] = blocking.task(index);
      const auto offsets = position_offsets(matrices, matrix);
      const simd::Sink sink{out.elements<float>() + offsets[0], out.strides[down]};
      const float* left = a.elements<float>() + offsets[1] + (rows.begin * a.strides[down]);
      for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
        const int64_t column = whole.panels.begin(panel);
        const PackedMatrix part{{stream.simd, whole.panels.width(panel)}, depth, scratch};
        const float* right = b.elements<float>() + offsets[2] + (column * b.strides[across]);
        pack_panel(stream.simd, {right, b.strides[down], b.strides[across]}, part, 0);
        multiply(stream.simd, rows.size, {left, a.strides[down]}, part, {1, 1, 0}, {},
                 sink.from(rows.begin, column));
      }
    });
  }
};

}  // namespace

void apply_weights(Stream& stream, const Operand& x, const PackedMatrix& weights,
                   const ops::Epilogue& epilogue, const Operand& residual, const Operand& out) {
  const std::size_t last = out.rank() - 1;
  const RowWalk walk = long_rows(
      {line_starts(out, last), line_starts(x, last), line_starts(residual ? residual : out, last)},
      kWholeTiles);
  const int64_t width = out.shape[last];
  const bool streams =
      weights.size() <= kCachedWeights && walk.length() > rows_in_cache(weights.depth);
  const int64_t most_rows = streams ? rows_in_stream(weights.depth + (residual ? 2 * width : width))
                                    : rows_in_cache(weights.depth);
  const Blocking blocking(stream, walk.rows(), walk.length(), most_rows, weights);
  stream.for_each(blocking.tasks(), 0, [&](int64_t index, float* /*scratch*/) {
    const Blocking::Task task = blocking.task(index);
    const int64_t rows = task.rows.size;
    const auto offsets = position_offsets(walk, (task.repeat * walk.length()) + task.rows.begin);
    const simd::Sink sink{out.elements<float>() + offsets[0], walk.step(0)};
    const simd::Left left{x.elements<float>() + offsets[1], walk.step(1), x.strides[last]};
    const simd::Source added{residual ? residual.elements<float>() + offsets[2] : nullptr,
                             walk.step(2)};
    std::array<simd::Upcoming, 3> next;
    std::size_t count = 0;
    const auto fetch_next = [&](simd::Source block, int64_t used) {
      if (block.data == nullptr || block.stride < used || block.stride > 2 * used) return;
      next[count++] = {block[rows], rows * block.stride};
    };
    // The first block fetches the weights instead.
    if (streams && blocking.groups == 1 && task.rows.begin > 0 && task.rows.end() < walk.length()) {
      fetch_next({left.data, left.row_stride}, weights.depth);
      fetch_next(added, width);
      fetch_next({sink.data, sink.stride}, width);
    }
    multiply(stream.simd, rows, left, weights, task.panels,
             {epilogue.before, added, epilogue.after}, sink, {next.data(), count});
  });
}

const float* constant_floats(const Value* input) {
  return input != nullptr ? input->data.data<float>().data() : nullptr;
}

bool has_constant_weights(const Node& node) {
  return node.inputs[1]->is_constant() && node.inputs[1]->data.size() > 0 &&
         (node.inputs[2] == nullptr || node.inputs[2]->is_constant());
}

KernelPtr lower_product(const Node& node, const Lowering& lowering) {
  if (node.as<ops::MatMul>() != nullptr) return std::make_unique<MatMulKernel>();
  const auto* linear = node.as<ops::Linear>();
  if (linear == nullptr || !has_constant_weights(node)) return nullptr;
  return std::make_unique<LinearKernel>(node, *linear, lowering);
}

}  // namespace ferrule::cpu
