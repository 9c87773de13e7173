#pragma once

#include <span>

#include "ferrule/detection.h"
#include "ferrule/tensor.h"
#include "vision/placing.h"

namespace ferrule::vision {

/// The pixels within `box`, which lies in the picture, where the sum of the prototypes times their
/// coefficients is above 0. The prototypes are float32 [1, coefficients, height, width] and not
/// empty. They cover the canvas, and are interpolated bilinearly.
Mask mask_of(const Tensor& prototypes, std::span<const float> coefficients, const Box& box,
             const Placing& placing);

}  // namespace ferrule::vision
