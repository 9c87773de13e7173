// Conversions between floats and bytes, and arithmetic on bytes, in whatever layout they have.
#include <algorithm>
#include <array>
#include <atomic>

#include "cpu/quantized.h"
#include "cpu/rows.h"
#include "ops/quantized.h"
#include "ops/quantized_fused.h"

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

class QuantizedArithmeticKernel final : public ByteKernel {
 public:
  explicit QuantizedArithmeticKernel(const ops::QuantizedBinary& op)
      : operation_(op.kind == ops::Binary::Kind::Add ? simd::Arithmetic::Add
                                                     : simd::Arithmetic::Multiply),
        finish_{op.activation} {}

  std::string_view name() const override { return "arithmetic int8"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const std::vector<Operand>& in = call.inputs;
    const Operand& y = call.outputs[0];
    const std::array encodings{encoding_of(in[0].type, in[1], in[2]),
                               encoding_of(in[3].type, in[4], in[5]),
                               encoding_of(y.type, in[6], in[7])};
    const RowWalk walk = long_rows({y, in[0].broadcast(y.shape), in[3].broadcast(y.shape)});
    for_each_piece(stream, walk, [&](RowWalk::Offsets at, int64_t count) {
      alignas(64) std::array<std::array<float, kPiece>, 2> floats;
      for (std::size_t i = 0; i < floats.size(); ++i) {
        stream.simd.dequantize(count, Piece<std::uint8_t>(in[3 * i], walk, at, 1 + i).read(count),
                               encodings[i], floats[i].data());
      }
      float* const result = floats[0].data();
      stream.simd.combine(operation_, count, {result, false}, {floats[1].data(), false}, result);
      if (finish_.before != Activation{}) stream.simd.finish(1, count, {result}, finish_, {result});
      Piece<std::uint8_t>(y, walk, at, 0).write(count, [&](std::uint8_t* out) {
        stream.simd.requantize(1, count, {result}, encodings[2], {out});
      });
    });
  }

  simd::Arithmetic operation_;
  simd::Finish finish_;
};

}  // namespace

KernelPtr lower_quantized_elementwise(const Node& node, const Lowering& /*lowering*/) {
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
