#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (table, indices, scales, zero_points?): a Gather that dequantises what it takes. A table of
/// uint8 holds codes of `bits` along its last axis, and so do its zero points. An index that is out
/// of range gives zeros.
class GatherBlockQuantized final : public Op {
 public:
  /// `default_zero` is for a table without zero points.
  GatherBlockQuantized(const Attributes& attributes, int64_t bits, int64_t default_zero);

  std::string_view name() const override { return "GatherBlockQuantized"; }
  Arity arity() const override { return {3, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t gather_axis;
  const int64_t quantize_axis;
  const int64_t block;  // 0 is the whole axis.
  const int64_t bits;
  const int64_t default_zero;

 private:
  class Table;

  int64_t codes_per_element(DataType type) const { return type == DataType::UInt8 ? 8 / bits : 1; }
};

}  // namespace ferrule::ops
