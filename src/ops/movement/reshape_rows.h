#pragma once

#include <cstdint>
#include <string_view>

#include "ops/movement/views.h"

namespace ferrule::ops {

/// (x, shape). Arranges the rows of x as `reshape` would if they were `width` long. It is for a
/// shape that keeps that length, and the rows keep theirs.
class ReshapeRows final : public Reshaping {
 public:
  ReshapeRows(const Reshape& reshape, int64_t width) : reshape(reshape), width(width) {}

  std::string_view name() const override { return "ReshapeRows"; }
  Arity arity() const override { return {2}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;

  const Reshape reshape;
  const int64_t width;
};

}  // namespace ferrule::ops
