#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (x [N, C, ...], grid [N, ..., axes]) to [N, C, ...]. A point of the grid names the innermost
/// axis first. A coordinate that is NaN gives NaN.
class GridSample final : public Op {
 public:
  enum class Mode : std::uint8_t { Linear, Nearest, Cubic };
  enum class Padding : std::uint8_t { Zeros, Border, Reflection };

  GridSample(Mode mode, Padding padding, bool align_corners)
      : mode(mode), padding(padding), align_corners(align_corners) {}

  std::string_view name() const override { return "GridSample"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Mode mode;
  const Padding padding;
  const bool align_corners;
};

OpPtr make_grid_sample(const Attributes& attributes);

}  // namespace ferrule::ops
