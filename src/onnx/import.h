#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/model_info.h"
#include "graph/graph.h"

namespace ferrule::onnx {

/// A model that no longer needs its file. The graph's inputs and outputs are those of `info`, in
/// the same order.
struct Model {
  Graph graph;
  ModelInfo info;
  std::vector<std::string> warnings;
};

/// What is invalid in a load is the model's fault, except for this.
struct BadOption : Error {
  explicit BadOption(const std::string& message) : Error(ErrorCode::InvalidArgument, message) {}
};

/// Reads a model, with old opsets made current. External data is looked for in `data_folder`, or
/// beside the file if that is empty. The extra outputs follow the model's own.
Model import_model(const std::filesystem::path& path, const std::filesystem::path& data_folder,
                   std::span<const std::string> extra_outputs = {});
Model import_model(std::span<const std::byte> bytes, const std::filesystem::path& data_folder,
                   std::span<const std::string> extra_outputs = {});

/// Reads the description alone.
ModelInfo read_info(const std::filesystem::path& path);
ModelInfo read_info(std::span<const std::byte> bytes);

/// The operators that a model may use, in alphabetical order.
std::vector<std::string> supported_operators();

}  // namespace ferrule::onnx
