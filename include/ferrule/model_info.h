#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/data_type.h"
#include "ferrule/export.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Shapes for some of a model's inputs, by name.
using InputShapes = std::map<std::string, Shape>;

/// One axis of an input or output, as the model declares it.
struct Dimension {
  std::optional<std::int64_t> size;  ///< None if it may differ from run to run.
  std::string name;                  ///< What the model calls a dynamic axis; may be empty.
};

/// An input or output, as the model declares it. A container's shape is that of the tensors in it.
struct TensorInfo {
  std::string name;
  DataType type = DataType::Undefined;
  std::optional<std::vector<Dimension>> shape;  ///< None if even the rank is open.
};

/// Such as "float32 [batch, 3, 640, 640]".
FERRULE_API std::string describe(const TensorInfo& info);

/// What a model says about itself.
struct FERRULE_API ModelInfo {
  /// Reads the description alone: no weight is copied and nothing is compiled, so it also works
  /// for a model that ferrule cannot run.
  static ModelInfo read(const std::filesystem::path& path);
  static ModelInfo read(std::span<const std::byte> bytes);

  std::vector<TensorInfo> inputs;  ///< Those that a run must feed: weights are left out.
  std::vector<TensorInfo> outputs;
  std::map<std::string, std::string> metadata;

  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::int64_t model_version = 0;
  std::int64_t ir_version = 0;

  std::map<std::string, std::int64_t> opsets;     ///< By domain; "" is the default one.
  std::map<std::string, std::int64_t> operators;  ///< How many nodes use each operator.

  /// The weights that the model lists as inputs too. A run may feed them, or leave them as they
  /// are.
  std::vector<TensorInfo> overridable_initializers;
};

}  // namespace ferrule
