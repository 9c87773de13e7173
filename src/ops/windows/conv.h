#pragma once

#include <utility>

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/windows/window.h"

namespace ferrule::ops {

/// (x [N, C, ...], weights [M, C / groups, ...], bias [M]?), with any number of spatial axes.
class Conv final : public Op {
 public:
  Conv(Window window, int64_t groups) : window(std::move(window)), groups(groups) {}

  std::string_view name() const override { return "Conv"; }
  Arity arity() const override { return {2, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// The spatial axes, from the whole shapes of x and the weights.
  std::vector<WindowAxis> axes(const Shape& input, const Shape& weights) const;

  const Window window;
  const int64_t groups;
};

/// (x [N, C, ...], weights [C, M / groups, ...], bias [M]?).
class ConvTranspose final : public Op {
 public:
  ConvTranspose(Window window, int64_t groups, Shape output_padding = {}, Shape output_shape = {})
      : window(std::move(window)),
        groups(groups),
        output_padding(std::move(output_padding)),
        output_shape(std::move(output_shape)) {}

  std::string_view name() const override { return "ConvTranspose"; }
  Arity arity() const override { return {2, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// The spatial axes of the Conv that this is the transpose of: their `input` is the size of this
  /// operator's output, and the reverse. The pads may be negative.
  std::vector<WindowAxis> axes(const Shape& input, const Shape& weights) const;

  const Window window;
  const int64_t groups;
  const Shape output_padding;
  const Shape output_shape;  ///< The spatial sizes, if the model states them.
};

OpPtr make_conv(const Attributes& attributes);
OpPtr make_conv_transpose(const Attributes& attributes);

}  // namespace ferrule::ops
