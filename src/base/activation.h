#pragma once

#include <cstdint>

namespace ferrule {

/// A function of one float that kernels can apply to a result while it is still in registers.
struct Activation {
  enum class Kind : std::uint8_t {
    Identity,
    Clip,       ///< Between `alpha` and `beta`, which may be infinite. ReLU is one.
    LeakyRelu,  ///< `alpha * x` below zero.
    Sigmoid,
    HardSigmoid,  ///< `clip(alpha * x + beta, 0, 1)`.
    Tanh,
    Silu,       ///< `x * sigmoid(x)`.
    HardSwish,  ///< `x * clip(alpha * x + beta, 0, 1)`.
    Gelu,       ///< With erf.
    GeluTanh,
  };

  Kind kind = Kind::Identity;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Activation&) const = default;
};

}  // namespace ferrule
