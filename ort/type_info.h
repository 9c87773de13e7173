// Descriptions of types and shapes. Each owns all that it says.
#pragma once

#include <string>
#include <vector>

#include "ferrule/model_info.h"
#include "ort/calls.h"

namespace ferrule::ort {

struct OrtTensorTypeAndShapeInfo {
  ElementType type = {};
  bool has_shape = false;
  std::vector<int64_t> sizes;      ///< -1 for a dynamic axis.
  std::vector<std::string> names;  ///< One for each axis.
};

/// It also stands for the interface's descriptions of a map, a sequence and an optional.
struct OrtTypeInfo {
  explicit OrtTypeInfo(const TensorInfo& info);

  DataType type;
  OrtTensorTypeAndShapeInfo tensor;  ///< In a container, the innermost.
};

}  // namespace ferrule::ort
