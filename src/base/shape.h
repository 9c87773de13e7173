#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/arithmetic.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// The product of `shape`. Throws for a negative size, and past the limits on rank and elements.
int64_t element_count(std::span<const int64_t> shape);

/// An ONNX axis, which may count from the end, as an index. Throws if it is out of range.
std::size_t resolve_axis(int64_t axis, std::size_t rank);

/// Such as "[1, 3, 640, 640]".
std::string to_string(std::span<const int64_t> shape);

/// Such as "float32 [1, 3, 640, 640]".
std::string describe(const Tensor& tensor);

}  // namespace ferrule
