#pragma once

#include "ops/windows/conv.h"

namespace ferrule::ops {

/// (x, weights, offsets, bias?, mask?): a Conv whose taps are moved, and read between pixels.
class DeformConv final : public Op {
 public:
  explicit DeformConv(const Attributes& attributes);

  std::string_view name() const override { return "DeformConv"; }
  Arity arity() const override { return {3, 5}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Conv conv;
  const int64_t offset_groups;
};

OpPtr make_deform_conv(const Attributes& attributes);

}  // namespace ferrule::ops
