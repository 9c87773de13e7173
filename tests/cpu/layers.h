#pragma once

#include <cmath>

#include "cpu/trial.h"
#include "support/conv_sizes.h"

// Random layers for trials.
namespace ferrule::testing {

inline float weight_size(int64_t depth) { return 2 / std::sqrt(static_cast<float>(depth)); }

/// A convolution with a random bias, residual and activations.
inline void add_conv(Trial& trial, const ConvSizes& sizes) {
  const auto [input, weights, output, depth] = shapes_of(sizes);
  Names operands{trial.scattered(input), trial.weights(weights, weight_size(depth))};
  if (trial.random.flip()) operands.push_back(trial.weights({weights[0]}));
  std::string y = trial.activate(trial.node("Conv", operands,
                                            {{"group", sizes.groups},
                                             {"strides", sizes.strides},
                                             {"dilations", sizes.dilations},
                                             {"pads", sizes.pads}}));
  if (trial.random.flip()) y = trial.activate(trial.node("Add", {y, trial.scattered(output)}));
  trial.result(y, trial.random.integer(0, 2));
}

inline Shape random_list(Random& random, std::size_t size, int64_t low, int64_t high) {
  Shape list(size);
  for (int64_t& value : list) value = random.integer(low, high);
  return list;
}

inline std::string add_attention(Trial& trial, const Names& qkv, const std::string& mask,
                                 bool guarded) {
  std::string scores = trial.node("MatMul", {qkv[0], qkv[1]});
  scores = trial.node("Mul", {scores, trial.scalar(0.7F)});
  if (!mask.empty()) scores = trial.node("Add", {scores, mask});
  std::string shares = trial.node("Softmax", {scores});
  if (guarded) {
    shares = trial.node("Where", {trial.node("IsNaN", {shares}), trial.scalar(0), shares});
  }
  return trial.node("MatMul", {shares, qkv[2]});
}

}  // namespace ferrule::testing
