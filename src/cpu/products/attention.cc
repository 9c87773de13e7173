// Attention, a head at a time. The scores of a few queries exist at once, and stay in the cache.
#include <algorithm>

#include "cpu/products/product.h"
#include "cpu/rows.h"
#include "cpu/simd/reductions.h"
#include "ops/products/fused.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kQueriesAtOnce = kWholeTiles;

/// An operand of [..., rows, columns], repeated over the output's leading axes.
struct Matrices {
  Matrices(const Operand& operand, Shape shape, int64_t rows, int64_t columns)
      : data(operand.elements<float>()) {
    const std::size_t down = shape.size() - 2;
    shape[down] = rows;
    shape[down + 1] = columns;
    const Strided view = operand.broadcast(shape);
    corners = matrix_corners(view);
    row_stride = view.strides[down];
    column_stride = view.strides[down + 1];
  }

  simd::Left at(int64_t offset, int64_t row = 0) const {
    return {data + offset + (row * row_stride), row_stride, column_stride};
  }

  float* data;
  Strided corners;
  int64_t row_stride;
  int64_t column_stride;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const ops::FusedAttention& op, bool allows_shorts)
      : op_(op), allows_shorts_(allows_shorts) {}

  std::string_view name() const override {
    return allows_shorts_ ? "attention int16" : "attention";
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 || input == 3 ? needs_rows(view) : std::nullopt;
  }

  /// As the queries lie, so that joining the heads again is free.
  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    const Strided& queries = *inputs[0];
    const bool follows = queries.rank() == output.size() && !needs_rows(queries) &&
                         queries.order().back() == output.size() - 1;
    return follows ? queries.order() : row_major(output.size());
  }

  bool can_write(const Strided& view) const override { return !needs_rows(view); }

  double flop(const Call& call) const override {
    const Shape& out = call.outputs[0].shape;
    const int64_t queries = element_count(out) / out.back();
    return 2.0 * static_cast<double>(queries) * static_cast<double>(call.inputs[1].shape.back()) *
           static_cast<double>(call.inputs[0].shape.back() + out.back());
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const Shape& shape = call.outputs[0].shape;
    const int64_t query_count = shape[shape.size() - 2];
    const int64_t depth = call.inputs[0].shape.back();
    const int64_t key_count = call.inputs[1].shape.back();
    const Operand& bias = call.inputs[3];
    if (depth == 0 || key_count == 0 ||
        (bias && (bias.rank() == 0 ? 1 : bias.shape.back()) != key_count)) {
      runtime::run_plain(op_, call, stream);
      return;
    }
    const Matrices out(call.outputs[0], shape, query_count, shape.back());
    const Matrices queries(call.inputs[0], shape, query_count, depth);
    const Matrices keys(call.inputs[1], shape, depth, key_count);
    const Matrices values(call.inputs[2], shape, key_count, shape.back());
    const Matrices mask = bias ? Matrices(bias, shape, query_count, key_count) : out;
    const RowWalk heads({out.corners, queries.corners, keys.corners, values.corners, mask.corners});

    const simd::Routines& simd = stream.simd;
    const auto sizes_of = [&](int64_t inner, int64_t columns) {
      return PackedMatrix::of(
          simd, format_for_computed(allows_shorts_, query_count, inner, columns), inner, columns);
    };
    const PackedMatrix key_sizes = sizes_of(depth, key_count);
    const PackedMatrix value_sizes = sizes_of(key_count, shape.back());
    const int64_t score_stride = skewed(key_count);
    const int64_t head_count = heads.rows() * heads.length();
    const int64_t parts = std::min(ceil_divide(2 * (stream.threads() - 1) + 1, head_count),
                                   ceil_divide(query_count, kQueriesAtOnce));

    const auto softmax = [&](RowWalk::Offsets at, int64_t row, int64_t rows, simd::Sink scores) {
      simd.reductions.softmax({rows,
                               key_count,
                               {scores.data, score_stride},
                               scores,
                               op_.scale,
                               {bias ? mask.at(at[4], row).data : nullptr, mask.row_stride},
                               op_.zero_nans});
    };
    // A decoder asks for one query at a time, of keys and values that it reads only once.
    if (is_unpacked_faster(query_count, keys.at(0)) &&
        is_unpacked_faster(query_count, values.at(0))) {
      stream.for_each(head_count, score_stride, [&](int64_t head, float* scores) {
        const auto at = position_offsets(heads, head);
        for (int64_t row = 0; row < query_count; ++row) {
          simd.multiply_row(depth, key_count, queries.at(at[1], row).data, keys.at(at[2]), scores);
          softmax(at, row, 1, {scores, score_stride});
          simd.multiply_row(key_count, shape.back(), scores, values.at(at[3]),
                            out.data + at[0] + (row * out.row_stride));
        }
      });
      return;
    }

    const auto run_task = [&](int64_t index, float* scratch) {
      const auto at = position_offsets(heads, index / parts);
      PackedMatrix packed_keys = pack_computed(simd, keys.at(at[2]), key_sizes, scratch);
      scratch += scratch_to_pack(key_sizes);
      const PackedMatrix packed_values =
          pack_computed(simd, values.at(at[3]), value_sizes, scratch);
      const simd::Sink scores{scratch + scratch_to_pack(value_sizes), score_stride};
      float* const working = scores[kQueriesAtOnce];
      // The keys are padded with zeros, so that the product has no ragged edge.
      packed_keys.panels = {simd, key_sizes.panels.padded_columns(), key_sizes.format};
      const Stretch part(query_count, parts, index % parts);
      for (int64_t row = part.begin; row < part.end(); row += kQueriesAtOnce) {
        const int64_t rows = std::min(kQueriesAtOnce, part.end() - row);
        multiply_floats(simd, rows, {queries.at(at[1], row).data, queries.row_stride}, packed_keys,
                        packed_keys.panels.all(), {{}, scores}, working);
        softmax(at, row, rows, scores);
        multiply_floats(simd, rows, {scores.data, score_stride}, packed_values,
                        packed_values.panels.all(),
                        {{}, simd::Sink{out.data + at[0], out.row_stride}.from(row)}, working);
      }
    };
    const int64_t working = std::max(scratch_to_encode(key_sizes, kQueriesAtOnce),
                                     scratch_to_encode(value_sizes, kQueriesAtOnce));
    stream.for_each(head_count * parts,
                    scratch_to_pack(key_sizes) + scratch_to_pack(value_sizes) +
                        (kQueriesAtOnce * score_stride) + working,
                    run_task);
  }

  ops::FusedAttention op_;
  bool allows_shorts_;
};

}  // namespace

KernelPtr lower_attention(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<ops::FusedAttention>();
  return op != nullptr ? std::make_unique<AttentionKernel>(*op, lowering.allows_shorts) : nullptr;
}

}  // namespace ferrule::cpu
