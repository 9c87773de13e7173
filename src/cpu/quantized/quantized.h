#pragma once

#include "cpu/kernels.h"

// The tuned kernels on 8-bit integers.
namespace ferrule::cpu {

/// The encoding of bytes of `type`. The scale and the zero point have one element, or are omitted.
inline simd::Encoding encoding_of(DataType type, const Operand& scale, const Operand& zero_point) {
  const std::uint8_t flip = type == DataType::Int8 ? 128 : 0;
  return {scale ? *scale.first<float>() : 1,
          (zero_point ? *zero_point.first<std::uint8_t>() : 0) ^ flip, flip};
}

/// The levels that apply an activation and then the encoding to results of at most so many steps.
/// None unless the activation only clips, and the steps stay in their range.
std::optional<simd::Levels> levels_of(const simd::Routines& simd, const Activation& activation,
                                      const simd::Encoding& encoding, float most_steps);

/// How large the results of a QuantizedProduct can be.
class ResultBound {
 public:
  explicit ResultBound(const Node& node);

  /// The levels that stand for its epilogue and its output's encoding, if there are such.
  std::optional<simd::Levels> levels(const simd::Routines& simd, const Call& call) const;

 private:
  Activation activation_;
  float largest_sum_;  // Times the weights' scale.
  float largest_bias_;
};

// Each returns null if it has no kernel for the node.

}  // namespace ferrule::cpu
