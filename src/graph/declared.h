// The shapes that a model or a caller declares.
#pragma once

#include <algorithm>
#include <optional>

#include "ferrule/model_info.h"
#include "graph/dim.h"

namespace ferrule {

/// Every dynamic axis gets a symbol of its own: models give one name to unrelated axes.
inline std::optional<Dims> declared_dims(const TensorInfo& info) {
  if (!info.shape) return std::nullopt;
  Dims dims;
  for (const Dimension& axis : *info.shape) dims.push_back(axis.size ? *axis.size : Dim::unknown());
  return dims;
}

inline bool allows_shape(const TensorInfo& info, const Shape& shape) {
  const auto allows = [](const Dimension& axis, int64_t size) {
    return axis.size.value_or(size) == size;
  };
  return !info.shape || std::ranges::equal(*info.shape, shape, allows);
}

}  // namespace ferrule
