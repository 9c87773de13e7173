// Models in ONNX Runtime's own format, `.ort`. Rust's `ort` runs one to copy a tensor.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace ferrule::ort {

bool is_ort_format(std::span<const std::byte> bytes);

/// The file's bytes, or none if it is anything else or cannot be read.
std::string read_if_ort_format(const std::filesystem::path& path);

/// The same model as ONNX. Operators that ONNX Runtime's optimiser put in are kept, for the load to
/// refuse by name. Throws InvalidModel or Unsupported.
std::string ort_format_to_onnx(std::span<const std::byte> bytes);

}  // namespace ferrule::ort
