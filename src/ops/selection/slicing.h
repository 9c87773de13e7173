#pragma once

#include <optional>

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// Whether an operator takes slices along an axis, or elements of the flattened tensor.
class Slicing {
 public:
  explicit Slicing(const Attributes& attributes) : axis_(attributes.find<int64_t>("axis")) {}

  Dims source(const Fact& x) const { return axis_ ? x.dims() : Dims{product(x.dims())}; }
  Tensor source(const Tensor& x) const { return axis_ ? x : x.reshaped({std::ssize(x)}); }

  /// For a source of this rank.
  std::size_t axis(std::size_t rank) const { return resolve_axis(axis_.value_or(0), rank); }

 private:
  std::optional<int64_t> axis_;
};

}  // namespace ferrule::ops
