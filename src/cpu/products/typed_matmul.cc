// MatMul in float64 and in integers of 32 or 64 bits, and Gemm in float64.
#include <algorithm>
#include <cstring>
#include <optional>

#include "base/format.h"
#include "cpu/products/product.h"
#include "cpu/rows.h"
#include "cpu/simd/products.h"
#include "cpu/simd/windows.h"
#include "ops/products/matmul.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class TypedMatMul final : public Kernel {
 public:
  TypedMatMul(const Node& node, const Lowering& lowering)
      : op_(node.op),
        gemm_(node.as<ops::Gemm>()),
        size_(static_cast<int64_t>(element_size(node.inputs[0]->type))),
        lanes_(lowering.stream.simd.lanes * 4 / size_),
        panel_width_(lowering.stream.simd.windows.products.panel_vectors * lanes_) {
    const Value* const right = node.inputs[1];
    if (!right->is_constant() || right->rank() != 2 || right->data.size() == 0) return;
    right_ = {Strided::dense(right->data.shape()), right->type};
    const Operand matrix = turns_right() ? transposed(right_) : right_;
    const int64_t depth = matrix.shape[0];
    const int64_t columns = matrix.shape[1];
    const auto pack = [&](float* out) {
      const Matrix whole{right->data.bytes().data(), matrix.strides[0], matrix.strides[1]};
      for (int64_t column = 0; column < columns; column += panel_width_) {
        pack_rows_of(lowering.stream.simd, from(whole, 0, column), depth,
                     std::min(panel_width_, columns - column),
                     reinterpret_cast<std::byte*>(out) + (column * depth * size_));
      }
    };
    packed_ = Floats::shared(lowering.packed, right, format("{} {}", name(), turns_right()),
                             checked_multiply(depth, round_up(columns, lanes_) * size_ / 4), pack);
  }

  std::string_view name() const override { return "matmul typed"; }
  bool has_packed(std::size_t input) const override { return input == 1 && packed_; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  double flop(const Call& call) const override {
    const Shape& a = call.inputs[0].shape;
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(turns_left() ? a.front() : a.back());
  }

 private:
  using Matrix = simd::Block<const std::byte>;

  static constexpr int64_t kPassDepth = 256;
  static constexpr int64_t kBlockRows = 6 * kWholeTiles;

  bool turns_left() const { return gemm_ != nullptr && gemm_->transpose_a; }
  bool turns_right() const { return gemm_ != nullptr && gemm_->transpose_b; }

  template <class Byte>
  simd::Block<Byte> from(simd::Block<Byte> block, int64_t row, int64_t column) const {
    block.data += ((row * block.row_stride) + (column * block.column_stride)) * size_;
    return block;
  }

  /// The matrix that starts so many elements into an operand's buffer.
  template <class Byte>
  simd::Block<Byte> matrix_of(const Operand& operand, int64_t offset) const {
    return {operand.buffer + (offset * size_), operand.strides.end()[-2], operand.strides.back()};
  }

  /// Copies rows, and pads them with zeros to whole vectors.
  Matrix pack_rows_of(const simd::Routines& simd, Matrix source, int64_t depth, int64_t width,
                      std::byte* out) const {
    const int64_t padded = round_up(width, lanes_);
    if (padded > width) std::memset(out, 0, depth * padded * size_);
    simd.moves.copy(size_, depth, width, source, {out, padded, 1});
    return {out, padded, 1};
  }

  /// Turns a block of a Gemm's product into its result.
  void scale_and_add(const Operand& addend, const simd::TypedProduct& done, int64_t top,
                     int64_t left) const {
    if (gemm_ == nullptr || (!addend && gemm_->alpha == 1)) return;
    const double alpha = gemm_->alpha;
    const double beta = gemm_->beta;
    for (int64_t row = 0; row < done.rows; ++row) {
      auto* const out = reinterpret_cast<double*>(from(done.out, row, 0).data);
      for (int64_t c = 0; c < done.columns; ++c) out[c] *= alpha;
      if (!addend) continue;
      const double* const terms = addend.first<double>() + ((top + row) * addend.strides[0]);
      for (int64_t c = 0; c < done.columns; ++c)
        out[c] += beta * terms[(left + c) * addend.strides[1]];
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& right = packed_ ? right_ : call.inputs[1];
    if (element_count(right.shape) == 0) return runtime::run_plain(*op_, call, stream);
    const MatMulOperands operands({{turns_left() ? transposed(call.inputs[0]) : call.inputs[0],
                                    turns_right() ? transposed(right) : right},
                                   call.outputs});
    const Operand& out = operands.out;
    const Operand addend = gemm_ != nullptr && gemm_->beta != 0
                               ? broadcast_leading(call.inputs[2], out.shape, 0)
                               : Operand();
    const int64_t rows = out.shape[operands.down];
    const int64_t depth = operands.a.shape.back();
    const int64_t columns = out.shape.back();
    const simd::ProductRoutines& routines = stream.simd.windows.products;
    const auto multiply_panel = out.type == DataType::Float64 ? routines.multiply_doubles
                                : size_ == 4                  ? routines.multiply_int32s
                                                              : routines.multiply_int64s;
    const int64_t panels = ceil_divide(columns, panel_width_);
    const int64_t blocks = ceil_divide(rows, kBlockRows);

    const auto run_block = [&](int64_t index, std::byte* scratch) {
      const auto at = position_offsets(operands.matrices, index / panels / blocks);
      const int64_t top = index / panels % blocks * kBlockRows;
      const int64_t column = index % panels * panel_width_;
      const int64_t width = std::min(panel_width_, columns - column);
      const auto panel_from = [&](int64_t k, int64_t count) {
        if (packed_) {
          const auto* const all = reinterpret_cast<const std::byte*>(packed_->data());
          return from(Matrix{all + (column * depth * size_), round_up(width, lanes_), 1}, k, 0);
        }
        const Matrix part = from(matrix_of<const std::byte>(operands.b, at[2]), k, column);
        const bool stays = rows < kWholeTiles && part.column_stride == 1 && width % lanes_ == 0;
        return stays ? part : pack_rows_of(stream.simd, part, count, width, scratch);
      };
      simd::TypedProduct product{.rows = std::min(kBlockRows, rows - top),
                                 .columns = width,
                                 .out = from(matrix_of<std::byte>(out, at[0]), top, column)};
      for (int64_t k = 0; k < depth; k += kPassDepth) {
        product.depth = std::min(kPassDepth, depth - k);
        product.left = from(matrix_of<const std::byte>(operands.a, at[1]), top, k);
        product.panel = panel_from(k, product.depth);
        product.accumulate = k > 0;
        multiply_panel(product);
      }
      scale_and_add(addend, product, top, column);
    };
    const int64_t count = operands.count() * blocks * panels;
    const int64_t work = std::min<int64_t>(element_count(out.shape), INT32_MAX) *
                         std::min<int64_t>((depth / 6) + 1, INT32_MAX);
    const int64_t tasks = std::min(count, stream.tasks_for(work));
    stream.for_each(tasks, kPassDepth * panel_width_ * size_ / 4,
                    [&](int64_t task, float* scratch) {
                      const Stretch part(count, tasks, task);
                      for (int64_t index = part.begin; index < part.end(); ++index)
                        run_block(index, reinterpret_cast<std::byte*>(scratch));
                    });
  }

  OpPtr op_;
  const ops::Gemm* gemm_;  // Null for a MatMul.
  int64_t size_;           // Of an element, in bytes.
  int64_t lanes_;
  int64_t panel_width_;
  Operand right_;  // The shape of constant weights.
  std::optional<Floats> packed_;
};

}  // namespace

KernelPtr lower_typed_matmul(const Node& node, const Lowering& lowering) {
  const Value& a = *node.inputs[0];
  const bool is_double = a.type == DataType::Float64;
  const bool is_integer = a.type == DataType::Int32 || a.type == DataType::UInt32 ||
                          a.type == DataType::Int64 || a.type == DataType::UInt64;
  const bool suits = node.as<ops::Gemm>() != nullptr
                         ? is_double && a.shape && a.rank() == 2
                         : node.as<ops::MatMul>() != nullptr && (is_double || is_integer);
  return suits ? std::make_unique<TypedMatMul>(node, lowering) : nullptr;
}

}  // namespace ferrule::cpu
