// Conversions between floats and bytes, and arithmetic on bytes, in whatever layout they have.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "cpu/quantized/quantized.h"
#include "cpu/rows.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"

namespace ferrule::cpu {
namespace {

/// Runs are taken in pieces of this length, which stay in the nearest cache.
constexpr int64_t kPiece = 1024;

/// One operand's part in a piece, which is never empty. One with gaps is taken aside.
template <class T>
class Piece {
 public:
  Piece(const Operand& operand, const RowWalk& walk, RowWalk::Offsets at, std::size_t index)
      : data_(operand.elements<T>() + at[index]), step_(walk.step(index)) {}

  const T* read(int64_t count) {
    if (step_ == 1) return data_;
    aside_[0] = *data_;
    for (int64_t i = 1; i < count; ++i) aside_[i] = data_[i * step_];
    return aside_.data();
  }

  template <class Fill>
  void write(int64_t count, const Fill& fill) {
    fill(step_ == 1 ? data_ : aside_.data());
    if (step_ == 1) return;
    for (int64_t i = 0; i < count; ++i) data_[i * step_] = aside_[i];
  }

 private:
  T* data_;
  int64_t step_;
  std::array<T, kPiece> aside_;
};

/// As `for_each_run`, for at most kPiece positions at a time.
template <class Visit>
void for_each_piece(Stream& stream, const RowWalk& walk, const Visit& visit) {
  for_each_run(stream, walk, 1, [&](RowWalk::Offsets start, int64_t length) {
    for (auto at = start; length > 0; length -= kPiece) {
      visit(at, std::min(length, kPiece));
      for (std::size_t i = 0; i < at.size(); ++i) at[i] += kPiece * walk.step(i);
    }
  });
}

using ByteRows = simd::Rows<std::uint8_t>;

/// Rows shorter than this are handed over several at a time.
constexpr int64_t kShortBytes = 512;

simd::Rows<const std::uint8_t> read_only(ByteRows rows) { return {rows.data, rows.stride}; }

/// Calls `map(rows, columns, operands)` for rows of consecutive bytes that cover the first operand,
/// which is the output. The others broadcast to it.
template <std::size_t kCount, class Map>
void map_bytes(Stream& stream, const std::array<const Operand*, kCount>& operands, const Map& map) {
  const Operand& y = *operands[0];
  std::vector<Strided> views;
  views.reserve(kCount);
  for (const Operand* operand : operands) views.push_back(operand->broadcast(y.shape));
  const RowWalk walk = long_rows(views);
  bool is_consecutive = true;
  for (std::size_t i = 0; i < kCount; ++i) is_consecutive = is_consecutive && walk.step(i) == 1;
  if (!is_consecutive) {
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      std::array<std::array<std::uint8_t, kPiece>, kCount> aside;
      std::array<ByteRows, kCount> rows;
      for (std::size_t i = 0; i < kCount; ++i) {
        std::uint8_t* const data = operands[i]->template elements<std::uint8_t>() + at[i];
        const int64_t step = walk.step(i);
        rows[i] = {step == 1 ? data : aside[i].data()};
        if (i == 0 || step == 1) continue;
        stream.simd.moves.copy(1, 1, count, {reinterpret_cast<const std::byte*>(data), 0, step},
                               {reinterpret_cast<std::byte*>(aside[i].data()), 0, 1});
      }
      map(1, count, rows);
      std::uint8_t* const out = y.elements<std::uint8_t>() + at[0];
      const int64_t step = walk.step(0);
      for (int64_t k = 0; step != 1 && k < count; ++k) out[k * step] = aside[0][k];
    });
    return;
  }
  // A short row is an axis of its own, and the walk goes across the rows.
  int64_t columns = 1;
  for (std::size_t axis = 0; axis < y.rank() && columns == 1; ++axis) {
    if (walk.length() >= kShortBytes || y.shape[axis] != walk.length() || y.strides[axis] != 1) {
      continue;
    }
    columns = walk.length();
    for (Strided& view : views) view = line_starts(view, axis);
  }
  const RowWalk across = columns > 1 ? RowWalk(views) : walk;
  for_each_run(stream, across, ceil_divide(columns, 2), [&](RowWalk::Offsets at, int64_t count) {
    std::array<ByteRows, kCount> rows;
    for (std::size_t i = 0; i < kCount; ++i) {
      rows[i] = {operands[i]->template elements<std::uint8_t>() + at[i], across.step(i)};
    }
    columns > 1 ? map(count, columns, rows) : map(1, count, rows);
  });
}

/// A kernel whose first output lies as its largest input does.
class ByteKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& /*view*/) const final {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& output) const final {
    for (const Strided* view : inputs) {
      if (view != nullptr && view->shape == output) return view->order();
    }
    return row_major(output.size());
  }

  bool can_write(const Strided& /*view*/) const final { return true; }

 protected:
  void quantize(Stream& stream, const Operand& x, const simd::Encoding& encoding,
                const Operand& y) const {
    const RowWalk walk = long_rows({y, x});
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      Piece<float> in(x, walk, at, 1);
      Piece<std::uint8_t>(y, walk, at, 0).write(count, [&](std::uint8_t* out) {
        stream.simd.quantize(1, count, {in.read(count)}, encoding, {out});
      });
    });
  }
};

class QuantizeKernel final : public ByteKernel {
 public:
  std::string_view name() const override { return "quantize"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& y = call.outputs[0];
    quantize(stream, call.inputs[0], encoding_of(y.type, call.inputs[1], call.inputs[2]), y);
  }
};

class DequantizeKernel final : public ByteKernel {
 public:
  std::string_view name() const override { return "dequantize"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const simd::Encoding encoding = encoding_of(x.type, call.inputs[1], call.inputs[2]);
    const RowWalk walk = long_rows({call.outputs[0], x});
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      Piece<std::uint8_t> in(x, walk, at, 1);
      Piece<float>(call.outputs[0], walk, at, 0).write(count, [&](float* out) {
        stream.simd.dequantize(count, in.read(count), encoding, out);
      });
    });
  }
};

class DynamicQuantizeKernel final : public ByteKernel {
 public:
  std::string_view name() const override { return "quantize by range"; }

 private:
  static void raise_to(std::atomic<float>& most, float value) {
    for (float seen = most.load(); value > seen && !most.compare_exchange_weak(seen, value);) {
    }
  }

  simd::Range range_of(Stream& stream, const Operand& x) const {
    std::atomic<float> below = 0;
    std::atomic<float> above = 0;
    const RowWalk walk = long_rows({x});
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      const simd::Range range = stream.simd.range(count, Piece<float>(x, walk, at, 0).read(count));
      raise_to(below, -range.low);
      raise_to(above, range.high);
    });
    return {-below.load(), above.load()};
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const bool is_empty = element_count(x.shape) == 0;
    const simd::Range range = is_empty ? simd::Range{} : range_of(stream, x);
    const auto [scale, zero] = ops::DynamicQuantizeLinear::parameters(range.low, range.high);
    if (!is_empty) quantize(stream, x, {scale, zero}, call.outputs[0]);
    if (call.outputs.size() > 1) *call.outputs[1].first<float>() = scale;
    if (call.outputs.size() > 2) *call.outputs[2].first<std::uint8_t>() = zero;
  }
};

class LookUpKernel final : public ByteKernel {
 public:
  std::string_view name() const override { return "look up"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const std::uint8_t* table = call.inputs[1].first<std::uint8_t>();
    map_bytes(stream, std::array{call.outputs.data(), call.inputs.data()},
              [&](int64_t rows, int64_t columns, const std::array<ByteRows, 2>& at) {
                stream.simd.look_up(rows, columns, read_only(at[1]), table, at[0]);
              });
  }
};

class QuantizedArithmeticKernel final : public ByteKernel {
 public:
  explicit QuantizedArithmeticKernel(const ops::QuantizedBinary& op)
      : adds_(op.function == Function::Add), activation_(op.activation) {}

  std::string_view name() const override { return "arithmetic int8"; }

 private:
  /// The output's, and then the operands'.
  using Encodings = std::array<simd::Encoding, 3>;

  std::optional<simd::ByteArithmetic> in_registers(const simd::Routines& simd,
                                                   const Encodings& encodings) const {
    auto [y, a, b] = encodings;
    a.scale /= y.scale;
    if (adds_) b.scale /= y.scale;
    const float most_a = UINT8_MAX * std::abs(a.scale);
    const float most_b = UINT8_MAX * std::abs(b.scale);
    const auto levels = levels_of(simd, activation_, y, adds_ ? most_a + most_b : most_a * most_b);
    return levels ? std::optional<simd::ByteArithmetic>({adds_, a, b, *levels}) : std::nullopt;
  }

  /// For any types, activation and scales.
  void in_pieces(const Call& call, const Encodings& encodings, Stream& stream) const {
    const simd::Routines& simd = stream.simd;
    const std::vector<Operand>& in = call.inputs;
    const Operand& y = call.outputs[0];
    const RowWalk walk = long_rows({y, in[0].broadcast(y.shape), in[3].broadcast(y.shape)});
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      alignas(64) std::array<std::array<float, kPiece>, 2> floats;
      const auto operand = [&](std::size_t i) -> const float* {
        const Operand& x = in[3 * i];
        const int64_t step = walk.step(1 + i);
        if (x.type != DataType::Float32) {
          const int64_t length = step == 0 ? 1 : count;
          simd.dequantize(length, Piece<std::uint8_t>(x, walk, at, 1 + i).read(length),
                          encodings[1 + i], floats[i].data());
          std::fill(floats[i].begin() + length, floats[i].begin() + count, floats[i][0]);
          return floats[i].data();
        }
        const float* const data = x.elements<float>() + at[1 + i];
        if (step == 1) return data;
        for (int64_t k = 0; k < count; ++k) floats[i][k] = data[k * step];
        return floats[i].data();
      };
      const auto combine = [&](float* out) {
        simd.elementwise.apply(adds_ ? Function::Add : Function::Mul, count, operand(0), operand(1),
                               out);
        if (activation_ != Activation{})
          simd.elementwise.apply_epilogue(1, count, {out}, {activation_}, {out});
      };
      if (y.type == DataType::Float32) {
        Piece<float>(y, walk, at, 0).write(count, combine);
        return;
      }
      alignas(64) std::array<float, kPiece> result;
      combine(result.data());
      Piece<std::uint8_t>(y, walk, at, 0).write(count, [&](std::uint8_t* out) {
        simd.quantize(1, count, {result.data()}, encodings[0], {out});
      });
    });
  }

  void compute(const Call& call, Stream& stream) const override {
    const std::vector<Operand>& in = call.inputs;
    const Operand& y = call.outputs[0];
    const Encodings encodings{encoding_of(y.type, in[6], in[7]),
                              encoding_of(in[0].type, in[1], in[2]),
                              encoding_of(in[3].type, in[4], in[5])};
    const bool has_only_bytes = in[1] && in[4] && in[6];
    const auto quick = has_only_bytes ? in_registers(stream.simd, encodings) : std::nullopt;
    if (!quick) {
      in_pieces(call, encodings, stream);
      return;
    }
    const simd::ByteArithmetic& job = *quick;
    map_bytes(stream, std::array{&y, in.data(), &in[3]},
              [&](int64_t rows, int64_t columns, const std::array<ByteRows, 3>& at) {
                stream.simd.combine_bytes({adds_, job.a_encoding, job.b_encoding, job.levels, rows,
                                           columns, read_only(at[1]), read_only(at[2]), at[0]});
              });
  }

  bool adds_;
  Activation activation_;
};

}  // namespace

KernelPtr lower_quantized_elementwise(const Node& node, const Lowering& /*lowering*/) {
  if (node.as<ops::LookUp>() != nullptr) return std::make_unique<LookUpKernel>();
  if (node.as<ops::DynamicQuantizeLinear>() != nullptr) {
    return std::make_unique<DynamicQuantizeKernel>();
  }
  if (const auto* op = node.as<ops::QuantizedBinary>()) {
    return std::make_unique<QuantizedArithmeticKernel>(*op);
  }
  if (!ops::is_per_tensor_bytes(node)) return nullptr;
  if (node.as<ops::QuantizeLinear>() != nullptr) return std::make_unique<QuantizeKernel>();
  return std::make_unique<DequantizeKernel>();
}

}  // namespace ferrule::cpu
