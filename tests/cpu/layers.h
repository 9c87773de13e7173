#pragma once

#include <cmath>

#include "cpu/trial.h"

// Random layers for trials.
namespace ferrule::testing {

struct ConvSizes {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;  // Per group, like the outputs.
  int64_t outputs = 1;
  Shape picture = {};
  Shape kernel = {};
  Shape strides = Shape(kernel.size(), 1);
  Shape dilations = Shape(kernel.size(), 1);
  Shape pads = Shape(2 * kernel.size(), 0);
};

inline float weight_size(int64_t depth) { return 2 / std::sqrt(static_cast<float>(depth)); }

/// A convolution with a random bias, residual and activations.
inline void add_conv(Trial& trial, const ConvSizes& sizes) {
  Shape input{sizes.batch, sizes.groups * sizes.inputs};
  Shape weights{sizes.groups * sizes.outputs, sizes.inputs};
  Shape output{sizes.batch, weights[0]};
  int64_t depth = sizes.inputs;
  for (std::size_t axis = 0; axis < sizes.kernel.size(); ++axis) {
    const int64_t span = ((sizes.kernel[axis] - 1) * sizes.dilations[axis]) + 1;
    const int64_t pads = sizes.pads[axis] + sizes.pads[axis + sizes.kernel.size()];
    input.push_back(std::max(sizes.picture[axis], span - pads));
    weights.push_back(sizes.kernel[axis]);
    output.push_back(((input.back() + pads - span) / sizes.strides[axis]) + 1);
    depth *= sizes.kernel[axis];
  }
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
