// A product of two computed matrices of bytes. Less their zero points they need nine bits, so they
// are multiplied as shorts, which is exact and takes no preparation of either.
#include <algorithm>

#include "cpu/products/product.h"
#include "cpu/quantized/quantized.h"
#include "cpu/rows.h"
#include "ops/quantized/fused.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedMatMul;

/// Fills a panel from a matrix that lies in rows or in columns. `scratch` holds its columns.
void widen_panel(const simd::Routines& simd, const std::uint8_t* corner, int64_t row_stride,
                 int64_t column_stride, const simd::Encoding& encoding, const PackedMatrix& matrix,
                 int64_t panel, float* scratch) {
  const int64_t width = matrix.panels.width(panel);
  const int64_t words = matrix.words() - 1;
  const simd::Sink out{matrix.panel(panel), matrix.panels.padded_width(panel)};
  corner += matrix.panels.begin(panel) * column_stride;
  if (column_stride == 1 || width == 1) {
    simd.shorts.widen_columns(matrix.depth, width, {corner, row_stride}, encoding, out);
  } else {
    const BlockLayout columns(matrix, width, false);
    simd.shorts.widen_rows(width, matrix.depth, {corner, column_stride}, encoding,
                           columns.sink(scratch));
    pack_rows(simd, columns.left(scratch).transposed(), words, width, out.stride, out);
  }
  std::fill_n(out[words], out.stride, 1.0F);
}

class ByteMatMulKernel final : public Kernel {
 public:
  std::string_view name() const override { return "matmul int8"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    const bool lies_in_columns =
        input == QuantizedMatMul::kB && is_consecutive(view, view.rank() - 2);
    return lies_in_columns ? std::nullopt : needs_rows(view);
  }

  double flop(const Call& call) const override {
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(call.inputs[0].shape.back());
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& scale = call.inputs[QuantizedMatMul::kScale];
    const int64_t depth = call.inputs[0].shape.back();
    if (depth == 0 || (scale && depth > ops::kMostExactDepth)) {
      runtime::run_plain(QuantizedMatMul(), call, stream);
      return;
    }
    const simd::Routines& simd = stream.simd;
    const MatMulOperands operands(call);
    const Operand& out = operands.out;
    const Operand& a = operands.a;
    const Operand& b = operands.b;
    const std::size_t down = operands.down;
    const PackedMatrix sizes{.panels = {simd, out.shape.back(), Format::Shorts},
                             .depth = depth,
                             .format = Format::Shorts};
    const Blocking blocking(stream, operands.count(), out.shape[down], rows_in_cache(sizes.words()),
                            sizes);
    const BlockLayout layout(sizes, std::max(blocking.block_rows(), sizes.panels.padded_width(0)),
                             false);
    const simd::Encoding left = encoding_of(a.type, scale, call.inputs[QuantizedMatMul::kAZero]);
    const simd::Encoding right = encoding_of(b.type, {}, call.inputs[QuantizedMatMul::kBZero]);

    stream.for_each(blocking.tasks(), sizes.size() + layout.size(),
                    [&](int64_t index, float* scratch) {
                      const auto [matrix, rows, panels] = blocking.task(index);
                      const auto at = position_offsets(operands.matrices, matrix);
                      const PackedMatrix packed = sizes.at(scratch);
                      const simd::Sink block = layout.sink(scratch + sizes.size());
                      for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
                        widen_panel(simd, b.elements<std::uint8_t>() + at[2], b.strides[down],
                                    b.strides.back(), right, packed, panel, block.data);
                      }
                      const simd::Rows<const std::uint8_t> in{a.elements<std::uint8_t>() + at[1],
                                                              a.strides[down]};
                      simd.shorts.widen_rows(rows.size, depth, in.from(rows.begin), left, block);
                      for (int64_t row = 0; row < rows.size; ++row)
                        block[row][sizes.words() - 1] = left.scale;
                      Results results{{}, {out.elements<float>() + at[0], out.strides[down]}};
                      if (!scale) results.quantization = {.gives_sums = true};
                      multiply(simd, rows.size, layout.left(block.data), packed, panels,
                               results.from(rows.begin));
                    });
  }
};

}  // namespace

KernelPtr lower_quantized_matmul(const Node& node, const Lowering& /*lowering*/) {
  return node.as<QuantizedMatMul>() != nullptr ? std::make_unique<ByteMatMulKernel>() : nullptr;
}

}  // namespace ferrule::cpu
