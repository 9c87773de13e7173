// Linear layers and convolutions on bytes.
#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "cpu/byte_matrix.h"
#include "cpu/matrix.h"
#include "cpu/pictures.h"
#include "cpu/product.h"
#include "cpu/quantized.h"
#include "cpu/rows.h"
#include "ops/quantized_fused.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedProduct;
using simd::kByteBlock;
using Input = QuantizedProduct::Input;

/// The depth of a convolution goes through its taps, and within each through the channels.
ByteWeights byte_weights(const Node& node, const QuantizedProduct& op) {
  const Tensor& tensor = node.inputs[Input::kWeights]->data;
  const Shape& shape = tensor.shape();
  const int64_t columns = shape[op.output_axis()];
  const int64_t depth = std::ssize(tensor) / columns;
  const int64_t channels = op.conv ? shape[1] : depth;
  const int64_t stride = op.output_axis() == 0 ? depth / channels : columns;
  ByteWeights weights{reinterpret_cast<const std::uint8_t*>(tensor.bytes().data()),
                      encoding_of(tensor.type(), {}, {}).flip, op.output_axis() == 0 ? depth : 1};
  for (int64_t k = 0; k < depth; ++k) {
    weights.offsets.push_back((k % channels * stride) + (k / channels));
  }
  const Value* zero = node.inputs[Input::kWeightZero];
  for (int64_t column = 0; column < columns; ++column) {
    const std::byte byte =
        zero != nullptr ? zero->data.bytes()[column % zero->data.size()] : std::byte{};
    weights.zeros.push_back(std::to_integer<int>(byte) ^ weights.flip);
  }
  return weights;
}

/// Where some rows of the result go, and their residual. `offset` and `stride` count elements.
struct Destination {
  int64_t offset;
  int64_t stride;
  simd::Source residual;

  Destination from(int64_t row, int64_t column) const {
    return {offset + (row * stride) + column, stride, residual.from(row, column)};
  }
};

class ByteProductKernel : public Kernel {
 public:
  ByteProductKernel(const Node& node, const Lowering& lowering)
      : op_(*node.as<QuantizedProduct>()),
        shape_(node.inputs[Input::kWeights]->data.shape()),
        columns_(shape_[op_.output_axis()]),
        bytes_(simd::byte_routines(lowering.stream.simd.name)) {}

  bool has_packed(std::size_t input) const final {
    return input == Input::kWeights || input == Input::kWeightZero ||
           input == Input::kWeightScale || input == Input::kBias;
  }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const final {
    if (input != Input::kX && input != Input::kResidual) return std::nullopt;
    if (!op_.conv) return input == Input::kX ? Kernel::needs_copy(input, view) : needs_rows(view);
    return has_pixel_rows(view) ? std::nullopt : std::optional(channels_last(view.rank()));
  }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const final {
    return op_.conv ? channels_last(output.size()) : row_major(output.size());
  }

  bool can_write(const Strided& view) const final {
    return op_.conv ? has_pixel_rows(view) : !needs_rows(view);
  }

  double flop(const Call& call) const final {
    const int64_t depth = element_count(shape_) / columns_;
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(depth);
  }

 protected:
  static simd::Encoding input_encoding(const Call& call) {
    return encoding_of(call.inputs[Input::kX].type, call.inputs[Input::kScale],
                       call.inputs[Input::kZero]);
  }

  /// For one picture of a convolution's output.
  static Destination picture_destination(const Call& call, int64_t item) {
    const Operand& out = call.outputs[0];
    return {out.offset + (item * out.strides[0]),
            out.shape.back() > 1 ? out.strides.back() : out.strides[2],
            pixel_rows<const float>(call.inputs[Input::kResidual], item)};
  }

  /// Applies the epilogue to `sums`, which it may overwrite, and writes them in the output's type.
  void deliver(const simd::Routines& simd, const Call& call, int64_t rows, int64_t columns,
               simd::Sink sums, const Destination& to) const {
    const Operand& out = call.outputs[0];
    const simd::Source in{sums.data, sums.stride};
    const simd::Finish finish{op_.epilogue.before, to.residual, op_.epilogue.after};
    if (out.type == DataType::Float32) {
      simd.finish(rows, columns, in, finish, {out.elements<float>() + to.offset, to.stride});
    } else if (out.type == DataType::Int32) {
      const simd::Rows<std::int32_t> sink{out.elements<std::int32_t>() + to.offset, to.stride};
      for (int64_t r = 0; r < rows; ++r) std::memcpy(sink[r], in[r], columns * sizeof(float));
    } else {
      if (finish.before != Activation{} || to.residual.data != nullptr) {
        simd.finish(rows, columns, in, finish, sums);
      }
      simd.requantize(
          rows, columns, in,
          encoding_of(out.type, call.inputs[Input::kOutputScale], call.inputs[Input::kOutputZero]),
          {out.elements<std::uint8_t>() + to.offset, to.stride});
    }
  }

  const QuantizedProduct op_;
  const Shape shape_;  // Of the weights.
  const int64_t columns_;
  const simd::ByteRoutines bytes_;
};

/// A product of each group's matrix with rows that are first copied into scratch memory.
class ByteMatrixKernel : public ByteProductKernel {
 public:
  ByteMatrixKernel(const Node& node, const Lowering& lowering, int64_t groups)
      : ByteProductKernel(node, lowering),
        groups_(groups),
        matrices_(packed(node, lowering)),
        scales_(padded(node.inputs[Input::kWeightScale])),
        bias_(padded(node.inputs[Input::kBias])) {}

 protected:
  /// For `repeats` times so many `rows`. `gather(repeat, group, first, count, out)` copies rows,
  /// and returns where the results of the repeat's first row and the first group go.
  template <class Gather>
  void multiply_blocks(Stream& stream, const Call& call, int64_t repeats, int64_t rows,
                       const Gather& gather) const {
    const ByteMatrix& any = matrices_->front();
    const int64_t per_group = ceil_divide(rows, kByteBlock);
    const int64_t blocks = repeats * groups_ * per_group;
    // Each share of the panels copies the rows again, so there are few.
    const auto work = static_cast<int64_t>(std::min(flop(call) / 32, 1e12));
    const int64_t wanted = std::min<int64_t>(stream.tasks_for(work), int64_t{2} * stream.threads());
    const int64_t shares = std::min(any.panels(), ceil_divide(wanted, blocks));
    const simd::Encoding encoding = input_encoding(call);
    const bool is_scaled = call.outputs[0].type != DataType::Int32;
    stream.for_each(blocks * shares, any.scratch_floats(), [&](int64_t index, float* memory) {
      const int64_t block = index / shares;
      const int64_t first = block % per_group * kByteBlock;
      const int64_t count = std::min(kByteBlock, rows - first);
      const int64_t group = block / per_group % groups_;
      const int64_t column = group * (columns_ / groups_);
      const ByteMatrix& matrix = (*matrices_)[group];
      const ByteMatrix::Scratch scratch = matrix.lay_out(memory);
      const Destination to = gather(block / per_group / groups_, group, first, count,
                                    simd::Rows<std::uint8_t>{scratch.rows, matrix.padded_depth()});
      if (encoding.flip != 0) stream.simd.flip(count * matrix.padded_depth(), scratch.rows);
      matrix.prepare(stream.simd, count, scratch);
      const Stretch panels(matrix.panels(), shares, index % shares);
      for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
        matrix.multiply(stream.simd, count, scratch, panel, encoding,
                        is_scaled ? scales_.data() + column : nullptr, bias_.data() + column);
        deliver(stream.simd, call, count, matrix.width(panel), {scratch.sums, kByteBlock},
                to.from(first, column + matrix.begin(panel)));
      }
    });
  }

  static void copy_rows(int64_t rows, int64_t length, simd::Rows<const std::uint8_t> in,
                        simd::Rows<std::uint8_t> out) {
    if (in.stride == length && out.stride == length) {
      std::memcpy(out.data, in.data, rows * length);
    } else {
      for (int64_t r = 0; r < rows; ++r) std::memcpy(out[r], in[r], length);
    }
  }

  const int64_t groups_;

 private:
  using Matrices = std::vector<ByteMatrix>;

  std::shared_ptr<const Matrices> packed(const Node& node, const Lowering& lowering) const {
    std::string form = format("bytes {} {} ", op_.output_axis(), groups_);
    if (const Value* zero = node.inputs[Input::kWeightZero]) {
      for (const std::byte byte : zero->data.bytes()) form += static_cast<char>(byte);
    }
    std::shared_ptr<std::byte>& memory =
        lowering.packed.forms[runtime::packed_key(node.inputs[Input::kWeights]->data, form)];
    if (!memory) {
      const ByteWeights weights = byte_weights(node, op_);
      const auto matrices = std::make_shared<Matrices>();
      for (int64_t first = 0; first < columns_; first += columns_ / groups_) {
        matrices->emplace_back(lowering.stream.simd, weights, first, columns_ / groups_);
      }
      memory = std::reinterpret_pointer_cast<std::byte>(matrices);
    }
    return std::reinterpret_pointer_cast<const Matrices>(memory);
  }

  Floats padded(const Value* per_column) const {
    return Floats::padded(constant_floats(per_column), columns_, columns_ + kByteBlock);
  }

  std::shared_ptr<const Matrices> matrices_;
  Floats scales_;
  Floats bias_;
};

class ByteLinear final : public ByteMatrixKernel {
 public:
  ByteLinear(const Node& node, const Lowering& lowering) : ByteMatrixKernel(node, lowering, 1) {}

  std::string_view name() const override { return "linear int8"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[Input::kX];
    const Operand& residual = call.inputs[Input::kResidual];
    const Operand& out = call.outputs[0];
    const Strided starts = line_starts(out, out.rank() - 1);
    const auto starts_of = [&](const Strided& view) {
      return line_starts(view, view.rank() - 1).broadcast(starts.shape);
    };
    const RowWalk walk =
        long_rows({starts, starts_of(x), starts_of(residual ? residual : out)}, kWholeTiles);
    multiply_blocks(stream, call, walk.rows(), walk.length(),
                    [&](int64_t repeat, int64_t /*group*/, int64_t first, int64_t count,
                        simd::Rows<std::uint8_t> rows) {
                      const auto at = row_offsets(walk, repeat);
                      const simd::Rows<const std::uint8_t> in{x.elements<std::uint8_t>() + at[1],
                                                              walk.step(1)};
                      copy_rows(count, x.shape.back(), in.from(first), rows);
                      return Destination{
                          at[0],
                          walk.step(0),
                          {residual ? residual.elements<float>() + at[2] : nullptr, walk.step(2)}};
                    });
  }
};

class ByteConv final : public ByteMatrixKernel {
 public:
  ByteConv(const Node& node, const ops::Conv& conv, const Lowering& lowering)
      : ByteMatrixKernel(node, lowering, conv.groups), conv_(conv) {}

  std::string_view name() const override { return "conv int8"; }

 private:
  using Axes = std::array<ops::WindowAxis, 2>;

  /// Copies the window of one output pixel, with `padding` for what lies outside the picture.
  static void copy_window(const simd::Picture<const std::uint8_t>& in, const Axes& axes,
                          int64_t pixel, std::uint8_t padding, std::uint8_t* out) {
    const auto& [down, across] = axes;
    const int64_t top = (pixel / across.output * down.stride) - down.pad_begin;
    const int64_t left = (pixel % across.output * across.stride) - across.pad_begin;
    const bool is_one_run = across.dilation == 1 && in.pixel_stride == in.channels && left >= 0 &&
                            left + across.kernel <= in.width;
    const int64_t runs = is_one_run ? 1 : across.kernel;
    const int64_t length = is_one_run ? across.kernel * in.channels : in.channels;
    for (int64_t ky = 0; ky < down.kernel; ++ky) {
      const int64_t y = top + (ky * down.dilation);
      for (int64_t kx = 0; kx < runs; ++kx, out += length) {
        const int64_t x = left + (kx * across.dilation);
        if (y >= 0 && y < in.height && x >= 0 && x < in.width) {
          std::memcpy(out, in.at(y, x), length);
        } else {
          std::memset(out, padding, length);
        }
      }
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[Input::kX];
    const Axes axes = two_axes(conv_.axes(x.shape, shape_));
    const bool is_pointwise = std::ranges::all_of(axes, [](const ops::WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
    });
    const simd::Encoding encoding = input_encoding(call);
    const auto padding = static_cast<std::uint8_t>(encoding.zero ^ encoding.flip);
    const int64_t channels = shape_[1];
    multiply_blocks(
        stream, call, x.shape[0], axes[0].output * axes[1].output,
        [&](int64_t item, int64_t group, int64_t first, int64_t count,
            simd::Rows<std::uint8_t> rows) {
          if (is_pointwise) {
            copy_rows(count, channels,
                      pixel_rows<const std::uint8_t>(x, item).from(first, group * channels), rows);
          } else {
            auto in = picture<const std::uint8_t>(x, item);
            in.data += group * channels;
            in.channels = channels;
            for (int64_t i = 0; i < count; ++i) copy_window(in, axes, first + i, padding, rows[i]);
          }
          return picture_destination(call, item);
        });
  }

  ops::Conv conv_;
};

/// Too few products go into a depthwise sum for integers to be faster. The bytes become floats a
/// band of rows at a time, which stays in the cache.
class ByteDepthwise final : public ByteProductKernel {
 public:
  ByteDepthwise(const Node& node, const ops::Conv& conv, const Lowering& lowering)
      : ByteProductKernel(node, lowering),
        conv_(conv),
        padded_(round_up(columns_, lowering.stream.simd.lanes)),
        weights_(Floats::padded(constant_floats(node.inputs[Input::kBias]), columns_,
                                (1 + (element_count(shape_) / columns_)) * padded_)) {
    const ByteWeights weights = byte_weights(node, op_);
    const float* scales = constant_floats(node.inputs[Input::kWeightScale]);
    for (int64_t tap = 0; tap < std::ssize(weights.offsets); ++tap) {
      float* const row = weights_.data() + ((1 + tap) * padded_);
      for (int64_t c = 0; c < columns_; ++c) {
        row[c] = static_cast<float>(weights.at(tap, c)) * scales[c];
      }
    }
  }

  std::string_view name() const override { return "conv depthwise int8"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    constexpr int64_t kBandFloats = 48'000;
    const Operand& x = call.inputs[Input::kX];
    const auto axes = two_axes(conv_.axes(x.shape, shape_));
    const ops::WindowAxis& down = axes[0];
    const ops::WindowAxis& across = axes[1];
    const int64_t in_row = across.input * columns_;
    const int64_t out_row = across.output * columns_;
    const int64_t fitting = std::max<int64_t>(kBandFloats / (in_row + 1) / down.stride, 2);
    const int64_t wanted = std::min<int64_t>(stream.tasks_for(down.output * out_row * 2),
                                             ceil_divide(stream.threads(), x.shape[0]));
    const int64_t bands = std::clamp(wanted, ceil_divide(down.output, fitting), down.output);
    const auto reach = [&](int64_t rows) {
      return ((rows - 1) * down.stride) + ((down.kernel - 1) * down.dilation) + 1;
    };
    const int64_t most_rows = ceil_divide(down.output, bands);
    const int64_t in_floats = round_up(std::min(reach(most_rows), down.input) * in_row, 16);
    const simd::Encoding encoding = input_encoding(call);
    const auto convolve = [&](int64_t index, float* floats) {
      const int64_t item = index / bands;
      const Stretch rows(down.output, bands, index % bands);
      const int64_t start = (rows.begin * down.stride) - down.pad_begin;
      const int64_t top = std::clamp<int64_t>(start, 0, down.input);
      const int64_t height = std::clamp(start + reach(rows.size), top, down.input) - top;
      const auto in = pixel_rows<const std::uint8_t>(x, item).from(top * across.input);
      const int64_t pixels = height * across.input;
      const int64_t together = in.stride == columns_ ? pixels : 1;
      for (int64_t p = 0; p < pixels; p += together) {
        stream.simd.dequantize(together * columns_, in[p], encoding, floats + (p * columns_));
      }
      const simd::Windows windows{{floats, height, across.input, columns_, in_row, columns_},
                                  {down.kernel, down.stride, down.dilation, down.pad_begin + top},
                                  {across.kernel, across.stride, across.dilation, across.pad_begin},
                                  across.output};
      const simd::Sink sums{floats + in_floats, columns_};
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        stream.simd.depthwise(
            {windows, weights_.data() + padded_, weights_.data(), row, 1, sums, {}});
        deliver(stream.simd, call, across.output, columns_, sums,
                picture_destination(call, item).from(row * across.output, 0));
      }
    };
    stream.for_each(x.shape[0] * bands, in_floats + out_row, convolve);
  }

  ops::Conv conv_;
  int64_t padded_;
  Floats weights_;  // The bias, and then the taps.
};

}  // namespace

KernelPtr lower_quantized_product(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<QuantizedProduct>();
  if (op == nullptr) return nullptr;
  if (!op->conv) return std::make_unique<ByteLinear>(node, lowering);
  const Value& weights = *node.inputs[Input::kWeights];
  if (!is_picture(weights)) return nullptr;
  const Shape& shape = weights.data.shape();
  if (shape[1] == 1 && shape[0] == op->conv->groups && node.outputs[0]->type != DataType::Int32) {
    return std::make_unique<ByteDepthwise>(node, *op->conv, lowering);
  }
  return std::make_unique<ByteConv>(node, *op->conv, lowering);
}

}  // namespace ferrule::cpu
