#pragma once

#include "ferrule/tensor.h"

/// Detectors are exported in single and in half precision.
namespace ferrule::vision {

/// The nearest half to a number below 65,504 in size.
Float16 to_half(float value);

/// A tensor of floats or of 32- or 64-bit integers, as float32. Throws Unsupported for others.
Tensor as_float32(const Tensor& tensor);

}  // namespace ferrule::vision
