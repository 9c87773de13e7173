#pragma once

#include "ops/elements.h"

namespace ferrule::ops {

/// The tensor itself if it has this type, or else a converted copy.
inline Tensor with_type(Tensor tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  Tensor converted = Tensor::uninitialized(type, tensor.shape());
  convert(tensor, converted);
  return converted;
}

}  // namespace ferrule::ops
