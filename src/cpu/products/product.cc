// Linear and MatMul.
#include "cpu/products/product.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "cpu/products/strips.h"
#include "cpu/rows.h"
#include "ops/products/matmul.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// The float32 weights of a Linear, as floats or as shorts.
class DenseWeights {
 public:
  DenseWeights(const Node& node, const ops::Linear& op, const Lowering& lowering)
      : matrix_(sizes_of(node, op, lowering)),
        weights_(Floats::shared(lowering.packed, node.inputs[1],
                                format("{} {}", name(), op.transposed), matrix_.size(),
                                [&](float* out) { pack(node, op, lowering.stream, out); })),
        bias_(Floats::padded(constant_floats(node.inputs[2]), matrix_.panels.columns(),
                             matrix_.panels.padded_columns())) {
    matrix_.data = weights_.data();
    matrix_.bias = bias_.data();
  }

  std::string_view name() const {
    return matrix_.format == Format::Shorts ? "linear int16" : "linear";
  }
  const PackedMatrix& matrix() const { return matrix_; }

 private:
  static PackedMatrix sizes_of(const Node& node, const ops::Linear& op, const Lowering& lowering) {
    const Shape& shape = node.inputs[1]->data.shape();
    const int64_t depth = shape[op.transposed ? 1 : 0];
    const int64_t columns = shape[op.transposed ? 0 : 1];
    Format format = format_for(lowering.allows_shorts, depth, columns);
    if (format == Format::Shorts &&
        !suit_shorts(lowering, node.inputs[1], weights_of(node, op), depth, columns)) {
      format = Format::Floats;
    }
    return PackedMatrix::of(lowering.stream.simd, format, depth, columns);
  }

  static simd::Left weights_of(const Node& node, const ops::Linear& op) {
    const simd::Left rows{constant_floats(node.inputs[1]), node.inputs[1]->data.shape()[1]};
    return op.transposed ? rows.transposed() : rows;
  }

  void pack(const Node& node, const ops::Linear& op, Stream& stream, float* out) const {
    const simd::Left source = weights_of(node, op);
    const bool shortens = matrix_.format == Format::Shorts;
    const PackedMatrix sizes = matrix_.in_floats();
    const PackedMatrix floats = sizes.at(shortens ? stream.shared_scratch(sizes.size()) : out);
    stream.for_stretches(matrix_.panels.count(), matrix_.depth * 16,
                         [&](int64_t begin, int64_t end) {
                           for (int64_t panel = begin; panel < end; ++panel) {
                             pack_panel(stream.simd, source, floats, panel);
                           }
                         });
    if (shortens) shorten(stream.simd, floats, matrix_.at(out));
  }

  PackedMatrix matrix_;
  Floats weights_;
  Floats bias_;
};

/// With DenseWeights or StripWeights.
template <class Weights>
class LinearKernel final : public Kernel {
 public:
  template <class... Arguments>
  explicit LinearKernel(ops::Epilogue epilogue, const Arguments&... arguments)
      : epilogue_(std::move(epilogue)), weights_(arguments...), matrix_(weights_.matrix()) {}

  std::string_view name() const override { return weights_.name(); }
  bool has_packed(std::size_t input) const override { return input != 0 && input != 3; }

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
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Operand& out = call.outputs[0];
    apply_weights(stream, broadcast_leading(call.inputs[0], out.shape, 1), matrix_,
                  {epilogue_, broadcast_leading(call.inputs[3], out.shape, 1), out});
  }

  ops::Epilogue epilogue_;
  Weights weights_;
  PackedMatrix matrix_;
};

/// Gives a vector, or the product of one, the axis that it has as a row or as a column.
Operand with_unit_axes(Operand operand, bool is_row, bool is_column) {
  const auto insert = [&](std::ptrdiff_t from_end) {
    operand.shape.insert(operand.shape.end() - from_end, 1);
    operand.strides.insert(operand.strides.end() - from_end, 1);
  };
  if (is_column) insert(0);
  if (is_row) insert(1);
  return operand;
}

/// For each of `matrices`, whose operands are those of out, a and b.
void multiply_each_unpacked(Stream& stream, const RowWalk& matrices, const Operand& a,
                            const Operand& b, const Operand& out) {
  // Wide parts read longer runs of each row.
  const int64_t widest =
      std::clamp<int64_t>(round_up(out.shape.back() / stream.threads(), 64), 256, 2048);
  const std::size_t down = out.rank() - 2;
  const int64_t depth = a.shape.back();
  const int64_t parts = ceil_divide(out.shape.back(), widest);
  const int64_t work = std::min(out.shape.back(), widest) * std::min<int64_t>(depth, INT32_MAX) / 2;
  stream.for_stretches(
      matrices.rows() * matrices.length() * parts, work, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const auto at = position_offsets(matrices, index / parts);
          const int64_t column = index % parts * widest;
          const simd::Left right{b.elements<float>() + at[2] + (column * b.strides.back()),
                                 b.strides[down], b.strides.back()};
          stream.simd.multiply_unpacked(
              {out.shape[down],
               depth,
               std::min(widest, out.shape.back() - column),
               {a.elements<float>() + at[1], a.strides[down]},
               right,
               {out.elements<float>() + at[0] + column, out.strides[down]}});
        }
      });
}

/// A product of two computed tensors. Each task packs the panels that it needs.
class MatMulKernel final : public Kernel {
 public:
  explicit MatMulKernel(bool allows_shorts) : allows_shorts_(allows_shorts) {}

  std::string_view name() const override { return allows_shorts_ ? "matmul int16" : "matmul"; }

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
    const int64_t depth = call.inputs[0].shape.back();
    if (depth == 0) {
      runtime::run_plain(ops::MatMul(), call, stream);
      return;
    }
    const MatMulOperands operands(call);
    const Operand& out = operands.out;
    const Operand& a = operands.a;
    const Operand& b = operands.b;
    const RowWalk& matrices = operands.matrices;
    const std::size_t down = operands.down;
    const std::size_t across = down + 1;
    if (is_unpacked_faster(out.shape[down], {nullptr, b.strides[down], b.strides[across]})) {
      multiply_each_unpacked(stream, matrices, a, b, out);
      return;
    }
    if (out.shape[across] == 1 && b.strides[down] == 1 && depth >= stream.simd.lanes) {
      // A matrix by a column is that column, as a row, by the matrix transposed.
      const RowWalk swapped({matrix_corners(out), matrix_corners(b), matrix_corners(a)});
      multiply_each_unpacked(stream, swapped, transposed(b), transposed(a), transposed(out));
      return;
    }
    const simd::Routines& simd = stream.simd;
    const Format format =
        format_for_computed(allows_shorts_, out.shape[down], depth, out.shape[across]);
    const PackedMatrix whole = PackedMatrix::of(simd, format, depth, out.shape[across]);
    // Each block packs its panels anew, so a small depth takes many rows.
    const int64_t most_rows = std::max(rows_in_cache(whole.words()), 4'000 / whole.words());
    const Blocking blocking(stream, operands.count(), out.shape[down], most_rows, whole);
    const PackedMatrix widest = PackedMatrix::of(simd, format, depth, whole.panels.padded_width(0));
    const int64_t packed = scratch_to_pack(widest);
    const int64_t working = scratch_to_encode(widest, blocking.block_rows());
    stream.for_each(blocking.tasks(), packed + working, [&](int64_t index, float* scratch) {
      const auto [matrix, rows, panels] = blocking.task(index);
      const auto offsets = position_offsets(matrices, matrix);
      const simd::Sink sink{out.elements<float>() + offsets[0], out.strides[down]};
      const simd::Source left{a.elements<float>() + offsets[1], a.strides[down]};
      const simd::Left right{b.elements<float>() + offsets[2], b.strides[down], b.strides[across]};
      for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
        const int64_t column = whole.panels.begin(panel);
        const PackedMatrix part = pack_computed(
            simd, right.from(0, column),
            PackedMatrix::of(simd, format, depth, whole.panels.width(panel)), scratch);
        multiply_floats(simd, rows.size, left.from(rows.begin), part, part.panels.all(),
                        {{}, sink.from(rows.begin, column)}, scratch + packed);
      }
    });
  }

  bool allows_shorts_;
};

RowWalk walk_over_rows(const Operand& out, const Operand& x, const Operand& residual) {
  const std::size_t last = out.rank() - 1;
  // One row, as in a recurrence, takes less time to compute than a walk takes to plan.
  if (element_count(out.shape) == out.shape[last])
    return RowWalk::of_one({out.offset, x.offset, residual.offset});
  return long_rows({line_starts(out, last), line_starts(x, last), line_starts(residual, last)},
                   kWholeTiles);
}

}  // namespace

Results LayerOutput::rows(int64_t offset, int64_t stride, int64_t residual_offset,
                          int64_t residual_stride) const {
  const simd::Source added{residual ? residual.elements<float>() + residual_offset : nullptr,
                           residual_stride};
  Results results{with_residual(epilogue, added), {}, quantization};
  if (element_size(out.type) == 1) {
    results.quantization->out = {out.elements<std::uint8_t>() + offset, stride};
  } else {
    results.out = {out.elements<float>() + offset, stride};
  }
  return results;
}

void apply_weights(Stream& stream, const Operand& x, const PackedMatrix& weights,
                   const LayerOutput& output) {
  const Operand& out = output.out;
  const Operand& residual = output.residual;
  const std::size_t last = out.rank() - 1;
  const RowWalk walk = walk_over_rows(out, x, residual ? residual : out);
  const int64_t depth = x.shape[last];
  const int64_t width = out.shape[last];
  const int64_t cached_rows = rows_in_cache(weights.words());
  const bool streams = weights.size() <= kCachedWeights && walk.length() > cached_rows;
  const int64_t out_words = ceil_divide(width * static_cast<int64_t>(element_size(out.type)), 4);
  const int64_t most_rows =
      streams ? rows_in_stream(depth + out_words + (residual ? width : 0)) : cached_rows;
  const Blocking blocking(stream, walk.rows(), walk.length(), most_rows, weights);
  const BlockLayout layout(weights, blocking.block_rows(), false);
  const bool encodes = weights.format == Format::Shorts || weights.format == Format::Blocks;
  const auto offsets_of = [&](const Blocking::Task& task) {
    return position_offsets(walk, (task.repeat * walk.length()) + task.rows.begin);
  };

  const auto fill = [&](const Blocking::Task& task, Stretch rows, float* block,
                        float* /*scratch*/) {
    const simd::Source in{x.elements<float>() + offsets_of(task)[1], walk.step(1)};
    encode(stream.simd, rows.size, in.from(rows.begin), false, weights,
           layout.sink(block, rows.begin));
  };
  const auto apply = [&](const Blocking::Task& task, const float* block, float* scratch) {
    const int64_t rows = task.rows.size;
    const auto offsets = offsets_of(task);
    const simd::Left left{x.elements<float>() + offsets[1], walk.step(1), x.strides[last]};
    const Results results = output.rows(offsets[0], walk.step(0), offsets[2], walk.step(2));
    const simd::Left factor = encodes ? layout.left(block) : left;
    if (weights.strips != nullptr)
      return multiply_strips(stream.simd, rows, factor, weights, task.panels, results, scratch);
    std::array<simd::Upcoming, 3> next;
    std::size_t count = 0;
    const auto fetch_next = [&](simd::Source current, int64_t used) {
      if (current.data == nullptr || current.stride < used || current.stride > 2 * used) return;
      next[count++] = {current[rows], rows * current.stride};
    };
    // The first block fetches the weights instead.
    if (streams && blocking.groups == 1 && task.rows.begin > 0 && task.rows.end() < walk.length()) {
      fetch_next({left.data, left.row_stride}, depth);
      fetch_next(results.epilogue.residual, width);
      fetch_next({results.out.data, results.out.stride}, width);
    }
    multiply(stream.simd, rows, factor, weights, task.panels, results, {next.data(), count});
  };
  for_blocks(stream, blocking, encodes ? layout.size() : 0, scratch_to_expand(weights), fill,
             apply);
}

Operand broadcast_leading(const Operand& operand, Shape shape, std::size_t kept) {
  if (!operand) return operand;
  std::copy_n(operand.shape.rbegin(), kept, shape.rbegin());
  return {operand.broadcast(shape), operand.type, operand.buffer};
}

Operand transposed(Operand matrices) {
  std::swap(matrices.shape.end()[-2], matrices.shape.back());
  std::swap(matrices.strides.end()[-2], matrices.strides.back());
  return matrices;
}

MatMulOperands::MatMulOperands(const Call& call)
    : out(with_unit_axes(call.outputs[0], call.inputs[0].rank() == 1, call.inputs[1].rank() == 1)),
      a(broadcast_leading(with_unit_axes(call.inputs[0], call.inputs[0].rank() == 1, false),
                          out.shape, 2)),
      b(broadcast_leading(with_unit_axes(call.inputs[1], false, call.inputs[1].rank() == 1),
                          out.shape, 2)),
      down(out.rank() - 2),
      matrices({matrix_corners(out), matrix_corners(a), matrix_corners(b)}) {}

const float* constant_floats(const Value* input) {
  return input != nullptr ? input->data.data<float>().data() : nullptr;
}

bool has_constant_weights(const Node& node) {
  return node.inputs[1]->is_constant() && node.inputs[1]->data.size() > 0 &&
         (node.inputs[2] == nullptr || node.inputs[2]->is_constant());
}

KernelPtr lower_product(const Node& node, const Lowering& lowering) {
  if (node.as<ops::MatMul>() != nullptr)
    return std::make_unique<MatMulKernel>(lowering.allows_shorts);
  const auto* linear = node.as<ops::Linear>();
  if (linear == nullptr || !has_constant_weights(node)) return nullptr;
  if (!linear->packing)
    return std::make_unique<LinearKernel<DenseWeights>>(linear->epilogue, node, *linear, lowering);
  if (!ops::has_constant_packing(node)) return nullptr;
  return std::make_unique<LinearKernel<StripWeights>>(linear->epilogue, node, *linear->packing, 1,
                                                      node.inputs[2], lowering);
}

}  // namespace ferrule::cpu
