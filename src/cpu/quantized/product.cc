// Linear layers and convolutions on bytes. They are those of floats, on words of several channels.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "cpu/quantized/quantized.h"
#include "cpu/quantized/weights.h"
#include "cpu/rows.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/conv.h"
#include "ops/quantized/fused.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedProduct;
using Input = QuantizedProduct::Input;

/// Whether each group's channels along `axis` are whole, aligned words of unsigned bytes.
bool lies_in_words(const Operand& x, std::size_t axis, int64_t groups) {
  for (std::size_t other = 0; other < x.rank(); ++other) {
    if (other != axis && x.shape[other] > 1 && x.strides[other] % 4 != 0) return false;
  }
  return x.type == DataType::UInt8 && x.strides[axis] == 1 && x.shape[axis] / groups % 4 == 0 &&
         reinterpret_cast<std::uintptr_t>(x.first<std::byte>()) % 4 == 0;
}

/// Copies so many pixels' channels into words. What pads a word may be anything.
void copy_to_words(const simd::Routines& simd, Format format, int64_t pixels, int64_t channels,
                   simd::Rows<const std::uint8_t> in, int64_t channel_stride,
                   const simd::Encoding& encoding, simd::Sink out) {
  const bool is_wide = format == Format::WideBytes;
  const simd::Rows<std::uint8_t> bytes{reinterpret_cast<std::uint8_t*>(out.data), 4 * out.stride};
  if (channel_stride == 1) {
    if (in.stride == channels && out.stride * values_per_word(format) == channels) {
      channels *= std::exchange(pixels, 1);
    }
    if (is_wide) return simd.shorts.widen_rows(pixels, channels, in, encoding, out);
    for (int64_t p = 0; p < pixels; ++p)
      simd.windows.flip(channels, in[p], encoding.flip, bytes[p]);
  } else if (!is_wide && channels <= 4 && in.stride == 1 && out.stride == 1) {
    simd.windows.interleave(pixels, channels, {in.data, channel_stride}, encoding.flip, bytes.data);
  } else {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t p = 0; p < pixels; ++p) {
        const auto byte = static_cast<std::uint8_t>(in[p][c * channel_stride] ^ encoding.flip);
        const auto wide = static_cast<std::int16_t>(byte - encoding.zero);
        is_wide ? std::memcpy(bytes[p] + (2 * c), &wide, 2) : std::memcpy(bytes[p] + c, &byte, 1);
      }
    }
  }
}

/// The bytes as words along `axis`, which ends up consecutive: in place, or else as a copy.
Operand as_words(Stream& stream, Format format, const Operand& x, const simd::Encoding& encoding,
                 std::size_t axis, int64_t groups) {
  const int64_t channels = x.shape[axis] / groups;
  const int64_t words = ceil_divide(channels, values_per_word(format));
  Shape shape = x.shape;
  shape[axis] = groups * words;
  if (format == Format::Bytes && lies_in_words(x, axis, groups)) {
    Strided view{shape, x.strides};
    for (int64_t& stride : view.strides) stride /= 4;
    view.strides[axis] = 1;
    return {view, DataType::Float32, x.first<std::byte>()};
  }
  const Strided view =
      Strided::dense(shape, axis == 1 ? channels_last(x.rank()) : row_major(x.rank()));
  float* const copy = stream.staging(element_count(shape));
  const RowWalk walk({line_starts(view, axis), line_starts(x, axis)});
  const auto copy_run = [&](RowWalk::Offsets at, int64_t pixels) {
    const simd::Rows<const std::uint8_t> in{x.elements<std::uint8_t>() + at[1], walk.step(1)};
    for (int64_t group = 0; group < groups; ++group) {
      copy_to_words(stream.simd, format, pixels, channels,
                    in.from(0, group * channels * x.strides[axis]), x.strides[axis], encoding,
                    {copy + at[0] + (group * words), walk.step(0)});
    }
  };
  if (element_count(shape) > 0) for_each_run(stream, walk, shape[axis], copy_run);
  return {view, DataType::Float32, reinterpret_cast<std::byte*>(copy)};
}

class ByteProductKernel final : public Kernel {
 public:
  ByteProductKernel(const Node& node, const Lowering& lowering)
      : op_(*node.as<QuantizedProduct>()),
        shape_(node.inputs[Input::kWeights]->data.shape()),
        weights_(node, lowering),
        bound_(node) {}

  std::string_view name() const override { return op_.conv ? "conv int8" : "linear int8"; }

  bool has_packed(std::size_t input) const override {
    return input == Input::kWeights || input == Input::kWeightZero ||
           input == Input::kWeightScale || input == Input::kBias;
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input != Input::kX && input != Input::kResidual) return std::nullopt;
    if (!op_.conv) return input == Input::kX ? Kernel::needs_copy(input, view) : needs_rows(view);
    if (input == Input::kX && (view.shape[1] <= kFewChannels || is_consecutive(view, 1))) {
      return std::nullopt;
    }
    return has_pixel_rows(view) ? std::nullopt : std::optional(channels_last(view.rank()));
  }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return op_.conv ? channels_last(output.size()) : row_major(output.size());
  }

  bool can_write(const Strided& view) const override {
    return op_.conv ? has_pixel_rows(view) : !needs_rows(view);
  }

  double flop(const Call& call) const override {
    const int64_t depth = element_count(shape_) / shape_[op_.output_axis()];
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(depth);
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const std::vector<Operand>& in = call.inputs;
    const Operand& x = in[Input::kX];
    const Operand& out = call.outputs[0];
    const simd::Encoding encoding = encoding_of(x.type, in[Input::kScale], in[Input::kZero]);
    const std::span<const PackedMatrix> groups = weights_.groups();
    const Format format = groups.front().format;
    const simd::Quantization quantization{
        .gives_sums = out.type == DataType::Int32,
        .zero = format == Format::Bytes ? encoding.zero : 0,
        .scale = encoding.scale,
        .encoding = encoding_of(out.type, in[Input::kOutputScale], in[Input::kOutputZero]),
        .table = in[Input::kTable] ? in[Input::kTable].first<std::uint8_t>() : nullptr,
        .levels = bound_.levels(stream.simd, call)};
    const Operand words =
        as_words(stream, format, x, encoding, op_.conv ? 1 : x.rank() - 1, std::ssize(groups));
    if (!op_.conv) {
      apply_weights(
          stream, broadcast_leading(words, out.shape, 1), groups.front(),
          {op_.epilogue, broadcast_leading(in[Input::kResidual], out.shape, 1), out, quantization});
      return;
    }
    simd::Windows windows = windows_of(words, op_.conv->axes(x.shape, shape_));
    windows.padding =
        std::bit_cast<float>(static_cast<std::uint32_t>(quantization.zero) * 0x01010101U);
    convolve(stream, words, windows, groups,
             {op_.epilogue, in[Input::kResidual], out, quantization});
  }

  QuantizedProduct op_;
  Shape shape_;  // Of the weights.
  ByteWeights weights_;
  ResultBound bound_;
};

}  // namespace

KernelPtr lower_quantized_product(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<QuantizedProduct>();
  if (op == nullptr || (op->conv && !is_picture_or_volume(*node.inputs[Input::kWeights])))
    return nullptr;
  return std::make_unique<ByteProductKernel>(node, lowering);
}

}  // namespace ferrule::cpu
