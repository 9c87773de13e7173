#include "cpu/byte_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/errors.h"
#include "cpu/product.h"
#include "cpu/quantized.h"
#include "ops/quantized_fused.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedProduct;

/// Weights are split two words at a time.
constexpr int64_t kSplitDepth = 8;

/// The places among those of the weights that share the first 16-bit sum. The second's are two on.
constexpr std::array<int64_t, 4> kSharingASum{0, 1, 4, 5};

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
    bundle = std::max<int64_t>(lanes / outputs, 1);
    while (all_groups % bundle != 0) --bundle;
    groups = all_groups / bundle;
  }

  int64_t padded_channels() const { return round_up(bundle * channels, 4); }

  /// Gives a column's weights less their zero point, among zeros up to whole splits.
  void read(int64_t column, std::int16_t* out) const {
    const std::byte byte = zeros.empty() ? std::byte{} : zeros[column % zeros.size()];
    const int zero = std::to_integer<int>(byte) ^ flip;
    std::fill_n(out, round_up(taps * padded_channels(), kSplitDepth), 0);
    out += column / outputs % bundle * channels;
    for (int64_t tap = 0; tap < taps; ++tap, out += padded_channels()) {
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

/// The place of the weight to take out for the four that share a sum to be safe, or -1 if they are.
int64_t worst_offender(const std::int16_t* weights, bool sums_in_16_bits) {
  int above = 0;
  int below = 0;
  int64_t largest = 0;
  int64_t least = 0;
  for (const int64_t place : kSharingASum) {
    above += std::max<int>(weights[place], 0);
    below -= std::min<int>(weights[place], 0);
    if (weights[place] > weights[largest]) largest = place;
    if (weights[place] < weights[least]) least = place;
  }
  if (weights[least] < INT8_MIN || (sums_in_16_bits && below > simd::kMostWeight)) return least;
  if (weights[largest] > INT8_MAX || (sums_in_16_bits && above > simd::kMostWeight)) return largest;
  return -1;
}

/// Takes the spills out of a column, and calls `visit(depth, weight)` with each.
template <class Visit>
void split(std::span<std::int16_t> column, bool sums_in_16_bits, const Visit& visit) {
  const auto [least, largest] = std::ranges::minmax(column);
  if (!sums_in_16_bits && least >= INT8_MIN && largest <= INT8_MAX) return;
  for (int64_t half = 0; half < std::ssize(column) / 4; ++half) {
    const int64_t k = (half / 2 * kSplitDepth) + (half % 2 * 2);
    for (int64_t i = 0; (i = worst_offender(&column[k], sums_in_16_bits)) >= 0;) {
      const auto part = std::clamp<std::int16_t>(column[k + i], INT8_MIN, INT8_MAX);
      column[k + i] = static_cast<std::int16_t>(column[k + i] - part);
      visit(k + i, part);
    }
  }
}

/// Packs each panel of each group, on all threads. Those are counted together here.
class Packer {
 public:
  Packer(const ModelWeights& weights, const PackedMatrix& sizes, Stream& stream)
      : weights_(weights), sizes_(sizes), stream_(stream) {}

  int64_t panels() const { return weights_.groups * sizes_.panels.count(); }

  /// The matrices, and then the count of each panel's spills.
  void pack_dense(float* out) const {
    std::fill_n(out, (weights_.groups * sizes_.size()) + panels(), 0.0F);
    auto* const counts = reinterpret_cast<std::uint32_t*>(out + (weights_.groups * sizes_.size()));
    for_columns([&](int64_t index, int64_t column, std::span<std::int16_t> values) {
      const int64_t panel = index % sizes_.panels.count();
      const simd::Sink words{
          sizes_.at(out + (index / sizes_.panels.count() * sizes_.size())).panel(panel) + column,
          sizes_.panels.padded_width(panel)};
      std::uint32_t sum = 0;
      for (const std::int16_t value : values) sum += value;
      split(values, sums_in_16_bits(), [&](int64_t, std::int16_t) { ++counts[index]; });
      for (int64_t word = 0; word < sizes_.depth / 4; ++word) {
        const auto at = [&](int64_t i) { return static_cast<std::int8_t>(values[(4 * word) + i]); };
        *words[word] = std::bit_cast<float>(std::array{at(0), at(1), at(2), at(3)});
      }
      *words[sizes_.depth / 4] = std::bit_cast<float>(sum);
    });
  }

  /// `starts` has where each panel's begin, and where the last end.
  void pack_spills(const std::vector<int64_t>& starts, simd::Spill* out) const {
    std::fill_n(out, starts.back(), simd::Spill{});
    std::vector<int64_t> next = starts;
    for_columns([&](int64_t index, int64_t column, std::span<std::int16_t> values) {
      split(values, sums_in_16_bits(), [&](int64_t depth, std::int16_t weight) {
        if (next[index] == starts[index + 1]) return;
        out[next[index]++] = {static_cast<std::uint32_t>(depth), static_cast<std::uint16_t>(column),
                              weight};
      });
    });
  }

 private:
  bool sums_in_16_bits() const { return stream_.simd.scheme(Format::Bytes).sums_in_16_bits; }

  template <class Visit>
  void for_columns(const Visit& visit) const {
    const Panels& cut = sizes_.panels;
    const int64_t length = round_up(sizes_.depth, kSplitDepth);
    stream_.for_each(panels(), length / 2, [&](int64_t index, float* scratch) {
      const std::span values(reinterpret_cast<std::int16_t*>(scratch), length);
      const int64_t first = (index / cut.count() * cut.columns()) + cut.begin(index % cut.count());
      for (int64_t column = 0; column < cut.width(index % cut.count()); ++column) {
        weights_.read(first + column, values.data());
        visit(index, column, values);
      }
    });
  }

  const ModelWeights& weights_;
  const PackedMatrix& sizes_;
  Stream& stream_;
};

/// Spills are the one packed form with indices in it, and they may come from a file.
void expect_inside(bool is_inside) {
  if (!is_inside) invalid("its packed weights are not those of its model");
}

}  // namespace

ByteWeights::ByteWeights(const Node& node, const Lowering& lowering) {
  const ModelWeights weights(node, lowering.stream.simd.lanes);
  const PackedMatrix sizes =
      PackedMatrix::of(lowering.stream.simd, Format::Bytes,
                       weights.taps * weights.padded_channels(), weights.bundle * weights.outputs);
  const Panels& panels = sizes.panels;
  const Packer packer(weights, sizes, lowering.stream);
  const auto shared = [&](std::string_view part, int64_t words, const auto& pack) {
    std::string form = format("{} of bytes {} {} ", part, weights.column_stride, weights.outputs);
    for (const std::byte byte : weights.zeros) form += static_cast<char>(byte);
    return memory_
        .emplace_back(Floats::shared(lowering.packed, node.inputs[QuantizedProduct::kWeights], form,
                                     words, pack))
        .data();
  };
  const int64_t dense_words = weights.groups * sizes.size();
  float* const dense =
      shared("panels", dense_words + packer.panels(), [&](float* out) { packer.pack_dense(out); });

  std::vector<int64_t> starts{0};
  for (int64_t index = 0; index < packer.panels(); ++index) {
    const auto count = std::bit_cast<std::uint32_t>(dense[dense_words + index]);
    expect_inside(count <= 3 * sizes.depth * panels.padded_width(0));
    starts.push_back(starts.back() + count);
  }
  if (starts.back() > 0) {
    static_assert(sizeof(simd::Spill) == 2 * sizeof(float));
    const auto* const spills =
        reinterpret_cast<const simd::Spill*>(shared("spills", 2 * starts.back(), [&](float* out) {
          packer.pack_spills(starts, reinterpret_cast<simd::Spill*>(out));
        }));
    for (int64_t index = 0; index < packer.panels(); ++index) {
      for (const simd::Spill& spill :
           spills_.emplace_back(spills + starts[index], spills + starts[index + 1])) {
        expect_inside(spill.depth < sizes.depth &&
                      spill.column < panels.width(index % panels.count()));
      }
    }
  }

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
    if (spills_.empty()) continue;
    matrix.spills = std::span(spills_).subspan(group * panels.count(), panels.count());
  }
}

}  // namespace ferrule::cpu
