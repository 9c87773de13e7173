#pragma once

#include <filesystem>

#include "ferrule/tensor.h"

namespace ferrule::cli {

/// Reads what `numpy.save` writes for numbers and bools, in either byte order and axis order.
Tensor read_npy(const std::filesystem::path& path);

/// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace ferrule::cli
