#include "cpu/quantized/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/format.h"
#include "cpu/products/product.h"
#include "cpu/quantized/quantized.h"
#include "ops/quantized/fused.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedProduct;

/// The weights as the model has them.
struct ModelWeights {
  ModelWeights(const Node& node, int64_t lanes) {
    const QuantizedProduct& op = *node.as<QuantizedProduct>();
    const Tensor& tensor = node.inputs[QuantizedProduct::kWeights]->data;
    data = reinterpret_cast<const std::uint8_t*>(tensor.bytes().data());
    flip = encoding_of(tensor.type(), {}, {}).flip;
    if (const Value* zero = node.inputs[QuantizedProduct::kWeightZero]) zeros = zero->data.bytes();
    const int64_t columns = tensor.shape()[op.output_axis()];
    const int64_t depth = std::ssize(tensor) / columns;
    channels = op.conv ? tensor.shape()[1] : depth;
    taps = depth / channels;
    column_stride = op.output_axis() == 0 ? depth : 1;
    channel_stride = op.output_axis() == 0 ? taps : columns;
    const int64_t all_groups = op.conv ? op.conv->groups : 1;
    outputs = columns / all_groups;
    bundle = groups_per_vector(all_groups, outputs, lanes);
    groups = all_groups / bundle;
  }

  /// As that of signed bytes.
  int zero_point(int64_t column) const {
    const std::byte byte = zeros.empty() ? std::byte{} : zeros[column % zeros.size()];
    return (std::to_integer<int>(byte) ^ flip) - 128;
  }

  /// Gives a column's `depth` weights less their zero point. Those of padding are zero.
  void read(int64_t column, int64_t depth, std::int16_t* out) const {
    const int zero = zero_point(column) + 128;
    std::fill_n(out, depth, 0);
    out += column / outputs % bundle * channels;
    for (int64_t tap = 0; tap < taps; ++tap, out += depth / taps) {
      const std::uint8_t* const in = data + (column * column_stride) + tap;
      for (int64_t c = 0; c < channels; ++c) {
        out[c] = static_cast<std::int16_t>((in[c * channel_stride] ^ flip) - zero);
      }
    }
  }

  const std::uint8_t* data;
  std::uint8_t flip;
  std::span<const std::byte> zeros;
  int64_t taps;
  int64_t channels;  // Of one of the model's groups, like the outputs.
  int64_t outputs;
  int64_t column_stride;
  int64_t channel_stride;
  int64_t bundle;  // The model's groups in each of these.
  int64_t groups;
};

/// Writes a column's words, and those that follow them.
void pack_column(std::span<const std::int16_t> values, int zero_point, Format format,
                 simd::Sink words) {
  const int64_t count = std::ssize(values) / values_per_word(format);
  for (int64_t word = 0; word < count; ++word) {
    const auto byte = [&](int64_t i) {
      return static_cast<std::int8_t>(values[(4 * word) + i] + zero_point);
    };
    *words[word] = format == Format::Bytes
                       ? std::bit_cast<float>(std::array{byte(0), byte(1), byte(2), byte(3)})
                       : std::bit_cast<float>(std::array{values[2 * word], values[(2 * word) + 1]});
  }
  *words[count] = std::bit_cast<float>(std::accumulate(values.begin(), values.end(), 0U));
  *words[count + 1] = std::bit_cast<float>(zero_point);
}

void pack_bytes(const ModelWeights& weights, const PackedMatrix& sizes, Stream& stream,
                float* out) {
  const Panels& panels = sizes.panels;
  const auto pack_one = [&](int64_t index, float* scratch) {
    const int64_t group = index / panels.count();
    const int64_t panel = index % panels.count();
    const simd::Sink words{sizes.at(out + (group * sizes.size())).panel(panel),
                           panels.padded_width(panel)};
    std::fill(words.data, words[sizes.words()], 0.0F);
    const std::span values(reinterpret_cast<std::int16_t*>(scratch), sizes.depth);
    for (int64_t place = 0; place < panels.width(panel); ++place) {
      const int64_t column = (group * panels.columns()) + panels.begin(panel) + place;
      weights.read(column, sizes.depth, values.data());
      pack_column(values, weights.zero_point(column), sizes.format, words.from(0, place));
    }
  };
  stream.for_each(weights.groups * panels.count(), sizes.depth / 2, pack_one);
}

}  // namespace

ByteWeights::ByteWeights(const Node& node, const Lowering& lowering) {
  const simd::Routines& simd = lowering.stream.simd;
  const ModelWeights weights(node, simd.lanes);
  const Format format =
      simd.scheme(Format::Bytes).multiply != nullptr ? Format::Bytes : Format::WideBytes;
  PackedMatrix sizes = PackedMatrix::of(
      simd, format,
      weights.taps * round_up(weights.bundle * weights.channels, values_per_word(format)),
      weights.bundle * weights.outputs);
  const Panels& panels = sizes.panels;
  for (int64_t column = 0;
       format == Format::Bytes && column < std::max<int64_t>(std::ssize(weights.zeros), 1);
       ++column) {
    sizes.has_zero_points = sizes.has_zero_points || weights.zero_point(column) != 0;
  }
  std::string form = ferrule::format("bytes {} {} ", weights.column_stride, weights.outputs);
  for (const std::byte byte : weights.zeros) form += static_cast<char>(byte);
  memory_.push_back(Floats::shared(
      lowering.packed, node.inputs[QuantizedProduct::kWeights], form, weights.groups * sizes.size(),
      [&](float* out) { pack_bytes(weights, sizes, lowering.stream, out); }));
  float* const dense = memory_.back().data();

  const auto per_column = [&](QuantizedProduct::Input input) {
    const int64_t count = weights.groups * panels.columns();
    return memory_
        .emplace_back(Floats::padded(constant_floats(node.inputs[input]), count, count + 16))
        .data();
  };
  const float* const scales = per_column(QuantizedProduct::kWeightScale);
  const float* const bias = per_column(QuantizedProduct::kBias);
  for (int64_t group = 0; group < weights.groups; ++group) {
    PackedMatrix& matrix = matrices_.emplace_back(sizes.at(dense + (group * sizes.size())));
    matrix.scales = scales + (group * panels.columns());
    matrix.bias = bias + (group * panels.columns());
  }
}

}  // namespace ferrule::cpu
