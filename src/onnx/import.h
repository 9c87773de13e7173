#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/blob.h"
#include "base/cancellation.h"
#include "base/errors.h"
#include "ferrule/model_info.h"
#include "ferrule/plan.h"
#include "graph/graph.h"

namespace ferrule::onnx {

/// A model that needs no other file. Its large tensors are external data, whose location is their
/// number in `weights`.
struct SplitModel {
  Blob model;
  std::vector<Blob> weights;
  std::vector<std::string> warnings = {};  ///< About given weights that it had no place for.
};

/// A model that no longer needs its file. The graph's inputs and outputs are those of `info`, in
/// the same order.
struct Model {
  Graph graph;
  ModelInfo info;
  std::vector<std::string> warnings;

  /// For `import_with_fed_weights`, if the model has overridable initializers.
  std::optional<SplitModel> source = {};
};

/// What is invalid in a load is the model's fault, except for this.
struct BadOption : Error {
  explicit BadOption(const std::string& message) : Error(ErrorCode::InvalidArgument, message) {}
};

/// Calls `read`. Its errors start with `name`, and what is invalid in them is the model.
template <class Read>
auto reading(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const BadOption&) {
    throw;
  } catch (const Error& error) {
    const bool is_invalid = error.code() == ErrorCode::InvalidArgument;
    fail(is_invalid ? ErrorCode::InvalidModel : error.code(), "{}: {}", name, error.what());
  }
}

/// What errors call a model.
std::string name_of(const std::filesystem::path& path);
std::string name_of(std::span<const std::byte> bytes);

/// Reads a model, with old opsets made current, and as the options change it: their data, weights,
/// axes, operators and extra outputs.
Model import_model(const std::filesystem::path& path, const SessionOptions& options);
Model import_model(std::span<const std::byte> bytes, const SessionOptions& options,
                   const std::string& name = {});

/// Reads the description alone.
ModelInfo read_info(const std::filesystem::path& path);
ModelInfo read_info(std::span<const std::byte> bytes);

/// The files of its external data. They need not be there.
std::vector<std::filesystem::path> data_files(const std::filesystem::path& path,
                                              const std::filesystem::path& data_folder);
std::vector<std::filesystem::path> data_files(std::span<const std::byte> bytes,
                                              const std::filesystem::path& data_folder);

/// With the options' data and weights.
SplitModel split_model(const std::filesystem::path& path, const SessionOptions& options);
SplitModel split_model(std::span<const std::byte> bytes, const SessionOptions& options);

// The errors of these five do not name the model.

SplitModel with_given_weights(SplitModel split, const SessionOptions& options);

/// With the options' axes, operators and extra outputs. The graph's constants share the weights'
/// memory.
Model import_split(const SplitModel& split, const SessionOptions& options);
ModelInfo read_split_info(const Blob& model);

/// The overridable initializers at these positions become inputs, behind the model's own.
Model import_with_fed_weights(const SplitModel& split, std::span<const std::size_t> fed,
                              const SessionOptions& options);

/// All that keeps the graph from being imported with inputs of these shapes, in the nodes' order.
std::vector<BuildProblem> find_problems(const SplitModel& split, const InputShapes& shapes,
                                        const SessionOptions& options);

/// Gives the inputs that `shapes` names those shapes. Throws BadOption unless they allow them.
void narrow_inputs(std::vector<TensorInfo>& inputs, const InputShapes& shapes);

/// Gives `output` the sizes that `fact` has. Exporters leave sizes open that follow from the
/// inputs', or state stale ones, and callers size their buffers by them.
void complete_shape(TensorInfo& output, const Fact& fact);

/// The operators that a model may use, in alphabetical order.
std::vector<std::string> supported_operators();

}  // namespace ferrule::onnx
