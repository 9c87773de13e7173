#pragma once

#include <functional>

#include "ferrule/tensor.h"

// Operators take complex numbers as pairs of real ones.
namespace ferrule::ops {

/// The same memory, with the real and the imaginary part along a new last axis.
Tensor complex_parts(const Tensor& tensor);

/// Applies a linear kernel to complex numbers: calls `kernel(x, y)` for the real parts, and again
/// for the imaginary ones.
void for_each_part(const Tensor& x, Tensor& y,
                   const std::function<void(const Tensor&, Tensor&)>& kernel);

}  // namespace ferrule::ops
