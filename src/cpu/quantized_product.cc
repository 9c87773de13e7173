// Linear layers and convolutions on bytes. They are those of floats, on words of four channels.
#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/byte_weights.h"
#include "cpu/conv.h"
#include "cpu/quantized.h"
#include "cpu/rows.h"
#include "ops/quantized_fused.h"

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

/// Copies so many pixels' channels into unsigned words. What pads a word may be anything.
void copy_to_words(const simd::Routines& simd, int64_t pixels, int64_t channels,
                   simd::Rows<const std::uint8_t> in, int64_t channel_stride, std::uint8_t flip,
                   simd::Rows<std::uint8_t> out) {
  if (channels <= 4 && in.stride == 1 && out.stride == 4) {
    simd.interleave(pixels, channels, {in.data, channel_stride}, flip, out.data);
  } else if (channel_stride == 1) {
    const bool is_one_run = in.stride == channels && out.stride == channels;
    for (int64_t p = 0; p < (is_one_run ? 1 : pixels); ++p) {
      simd.flip(is_one_run ? pixels * channels : channels, in[p], flip, out[p]);
    }
  } else {
    for (int64_t p = 0; p < pixels; ++p) {
      for (int64_t c = 0; c < channels; ++c) out[p][c] = in[p][c * channel_stride] ^ flip;
    }
  }
}

/// The bytes as words along `axis`, which ends up consecutive: in place, or else as a copy.
Operand as_words(Stream& stream, const Operand& x, std::size_t axis, int64_t groups) {
  const int64_t channels = x.shape[axis] / groups;
  const int64_t words = ceil_divide(channels, 4);
  Shape shape = x.shape;
  shape[axis] = groups * words;
  if (lies_in_words(x, axis, groups)) {
    Strided view{shape, x.strides};
    for (int64_t& stride : view.strides) stride /= 4;
    view.strides[axis] = 1;
    return {view, DataType::Float32, x.first<std::byte>()};
  }
  const Strided view =
      Strided::dense(shape, axis == 1 ? channels_last(x.rank()) : row_major(x.rank()));
  float* const copy = stream.staging(element_count(shape));
  const RowWalk walk({line_starts(view, axis), line_starts(x, axis)});
  const std::uint8_t flip = encoding_of(x.type, {}, {}).flip;
  if (element_count(shape) > 0) {
    for_each_run(stream, walk, shape[axis], [&](RowWalk::Offsets at, int64_t pixels) {
      for (int64_t group = 0; group < groups; ++group) {
        copy_to_words(
            stream.simd, pixels, channels,
            {x.elements<std::uint8_t>() + at[1] + (group * channels * x.strides[axis]),
             walk.step(1)},
            x.strides[axis], flip,
            {reinterpret_cast<std::uint8_t*>(copy + at[0] + (group * words)), 4 * walk.step(0)});
      }
    });
  }
  return {view, DataType::Float32, reinterpret_cast<std::byte*>(copy)};
}

class ByteProductKernel final : public Kernel {
 public:
  ByteProductKernel(const Node& node, const Lowering& lowering)
      : op_(*node.as<QuantizedProduct>()),
        shape_(node.inputs[Input::kWeights]->data.shape()),
        weights_(node, lowering) {}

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
    const simd::Quantization quantization{
        .gives_sums = out.type == DataType::Int32,
        .zero = encoding.zero,
        .scale = encoding.scale,
        .encoding = encoding_of(out.type, in[Input::kOutputScale], in[Input::kOutputZero]),
        .table = in[Input::kTable] ? in[Input::kTable].first<std::uint8_t>() : nullptr};
    const std::span<const PackedMatrix> groups = weights_.groups();
    const Operand words = as_words(stream, x, op_.conv ? 1 : x.rank() - 1, std::ssize(groups));
    if (!op_.conv) {
      apply_weights(
          stream, broadcast_leading(words, out.shape, 1), groups.front(),
          {op_.epilogue, broadcast_leading(in[Input::kResidual], out.shape, 1), out, quantization});
      return;
    }
    simd::Windows windows = windows_of(words, op_.conv->axes(x.shape, shape_));
    windows.padding = std::bit_cast<float>(static_cast<std::uint32_t>(encoding.zero) * 0x01010101U);
    convolve(stream, words, windows, groups,
             {op_.epilogue, in[Input::kResidual], out, quantization});
  }

  QuantizedProduct op_;
  Shape shape_;  // Of the weights.
  ByteWeights weights_;
};

}  // namespace

KernelPtr lower_quantized_product(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<QuantizedProduct>();
  if (op == nullptr || (op->conv && !is_picture(*node.inputs[Input::kWeights]))) return nullptr;
  return std::make_unique<ByteProductKernel>(node, lowering);
}

}  // namespace ferrule::cpu
