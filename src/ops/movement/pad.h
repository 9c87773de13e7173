#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (x, pads, value?, axes?). A negative amount removes elements.
class Pad final : public Op {
 public:
  enum class Mode : std::uint8_t { Constant, Reflect, Edge, Wrap };

  explicit Pad(Mode mode) : mode(mode) {}

  std::string_view name() const override { return "Pad"; }
  Arity arity() const override { return {2, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool shape_needs_data(std::size_t input) const override { return input == 1 || input == 3; }

  /// The amount before each axis of x, and then the amount after each, if all are known.
  static std::optional<std::vector<int64_t>> amounts(InputFacts inputs);

  const Mode mode;
};

OpPtr make_pad(const Attributes& attributes);

}  // namespace ferrule::ops
