#pragma once

#include <filesystem>

#include "ferrule/output_file.h"
#include "ferrule/tensor.h"

namespace ferrule::cli {

/// Reads what `numpy.save` writes for numbers, bools and strings, in either byte order and axis
/// order.
Tensor read_npy(const std::filesystem::path& path);

/// NumPy has no bfloat16, so that is written as float32, which holds it exactly. The smaller
/// types that it lacks are written as their bits, in uint8, and strings as their bytes.
void write_npy(OutputFile& file, const Tensor& tensor);

}  // namespace ferrule::cli
