#pragma once

#include <cmath>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "gpu/trial.h"

namespace ferrule::testing {

inline Tensor some_codes(Random& random, Shape shape) {
  Tensor codes(DataType::UInt8, std::move(shape));
  for (std::byte& code : codes.bytes()) code = static_cast<std::byte>(random.integer(0, 255));
  return codes;
}

/// A MatMulNBits with random weights, whose sums are near 1.
struct PackedSizes {
  int64_t blocks() const { return ceil_divide(depth, block); }

  std::string multiply(GpuTrial& trial, const std::string& x, const std::string& zeros = "",
                       const std::string& bias = "") const {
    const float size = 8 / std::sqrt(static_cast<float>(depth << (2 * bits)));
    const std::string scales = trial.node("Cast", {trial.weights({columns, blocks()}, size)},
                                          {{"to", static_cast<int64_t>(scales_type)}});
    return trial.node(
        "com.microsoft.MatMulNBits",
        {x, trial.constant(some_codes(trial.random, {columns, blocks(), block * bits / 8})), scales,
         zeros, "", bias},
        {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block}});
  }

  int64_t depth;
  int64_t columns;
  int64_t bits = 4;
  int64_t block = 32;
  DataType scales_type = DataType::Float32;
};

}  // namespace ferrule::testing
