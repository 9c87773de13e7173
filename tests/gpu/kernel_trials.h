#pragma once

#include <cmath>
#include <functional>

#include "gpu/trial.h"

namespace ferrule::testing {

/// Checks `count` trials that `make` fills in, and that they have reached `kernel`.
inline void try_kernel(const std::string& kernel, unsigned count,
                       const std::function<void(GpuTrial&)>& make, int64_t opset = 20) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < count; ++seed) {
    GpuTrial trial(seed, opset);
    make(trial);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::Contains(kernel));
}

inline std::string cast(GpuTrial& trial, const std::string& x, DataType type) {
  return trial.node("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
}

/// A shape that broadcasts to this one.
inline Shape shrunk(Random& random, Shape shape) {
  if (random.flip()) return shape;
  for (int64_t& size : shape) size = random.flip() ? size : 1;
  return {shape.begin() + random.integer(0, std::ssize(shape)), shape.end()};
}

inline int64_t some_axis(Random& random, const Shape& shape) {
  return random.integer(0, std::ssize(shape) - 1);
}

/// Floats with ties, both zeros, infinities and NaNs.
inline std::string awkward(GpuTrial& trial, const Shape& shape) {
  const int64_t rarity = trial.random.pick({4, 40, 4000});
  return trial.scattered_from(shape, [&](const Shape& stored) {
    Tensor x(DataType::Float32, stored);
    for (float& value : x.data<float>()) {
      value = trial.random.integer(0, rarity) == 0
                  ? trial.random.pick({NAN, INFINITY, -INFINITY, -0.0F})
                  : static_cast<float>(trial.random.integer(-40, 40)) / 8;
    }
    return x;
  });
}

}  // namespace ferrule::testing
