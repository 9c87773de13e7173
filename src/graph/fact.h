#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ferrule/tensor.h"
#include "graph/dim.h"

namespace ferrule {

/// What is known about a tensor before it is computed.
struct Fact {
  DataType type = DataType::Undefined;

  /// None if even the rank is open. A container has one axis, for its items.
  std::optional<Dims> shape = {};

  /// The elements, where they are known.
  Tensor data = {};

  /// The elements of a small integer tensor that is made of sizes, some of them not constants.
  std::optional<Dims> contents = {};

  static Fact of(const Tensor& tensor);

  /// The shape, for a fact that has one, as every input of a shape rule does.
  const Dims& dims() const { return shape.value(); }  // NOLINT(bugprone-unchecked-optional-access)
  std::size_t rank() const { return dims().size(); }

  /// The elements of an int32 or int64 tensor, if all are known.
  std::optional<std::vector<int64_t>> integers() const;

  /// The same, if anything is known about them.
  std::optional<Dims> elements() const;
};

/// The elements of an int32 or int64 tensor. Throws for another type.
std::vector<int64_t> to_integers(const Tensor& tensor);

}  // namespace ferrule
