#include "cpu/quantized/quantized.h"

#include <array>
#include <cmath>

#include "ops/quantized/fused.h"

namespace ferrule::cpu {
namespace {

using ops::QuantizedProduct;

/// Of a list that may be omitted. NaN wins.
float largest_magnitude(const Value* list) {
  float most = 0;
  if (list == nullptr) return most;
  for (const float value : list->data.data<float>()) {
    if (std::abs(value) > most || std::isnan(value)) most = std::abs(value);
  }
  return most;
}

}  // namespace

std::optional<simd::Levels> levels_of(const simd::Routines& simd, const Activation& activation,
                                      const simd::Encoding& encoding, float most_steps) {
  const bool is_in_range = most_steps < simd::Levels::kMostSteps && encoding.scale > 0;
  if (!is_in_range) return std::nullopt;
  if (activation == Activation{}) return simd::Levels{encoding.zero, encoding.flip};
  if (activation.function != Function::Clamp || std::isinf(encoding.scale)) return std::nullopt;
  const std::array bounds{activation.alpha, activation.beta};
  std::array<std::uint8_t, 2> bytes{};
  simd.quantize(1, 2, {bounds.data()}, {encoding.scale, encoding.zero}, {bytes.data()});
  return simd::Levels{encoding.zero, encoding.flip, bytes[0], bytes[1]};
}

ResultBound::ResultBound(const Node& node)
    : activation_(node.as<QuantizedProduct>()->epilogue.before),
      largest_sum_(largest_magnitude(node.inputs[QuantizedProduct::kWeightScale])),
      largest_bias_(largest_magnitude(node.inputs[QuantizedProduct::kBias])) {
  const Shape& weights = node.inputs[QuantizedProduct::kWeights]->data.shape();
  const int64_t depth =
      element_count(weights) / weights[node.as<QuantizedProduct>()->output_axis()];
  largest_sum_ *= static_cast<float>(depth * UINT8_MAX * UINT8_MAX);
}

std::optional<simd::Levels> ResultBound::levels(const simd::Routines& simd,
                                                const Call& call) const {
  const std::vector<Operand>& in = call.inputs;
  const DataType type = call.outputs[0].type;
  if (element_size(type) != 1 || in[QuantizedProduct::kResidual]) return std::nullopt;
  const float scale = encoding_of(type, in[QuantizedProduct::kScale], {}).scale;
  const simd::Encoding y =
      encoding_of(type, in[QuantizedProduct::kOutputScale], in[QuantizedProduct::kOutputZero]);
  const float most = (largest_sum_ * std::abs(scale)) + largest_bias_;
  return levels_of(simd, activation_, y, most * (1 / y.scale));
}

}  // namespace ferrule::cpu
