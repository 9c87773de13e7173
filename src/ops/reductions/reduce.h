#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (x, axes?). Min and Max keep NaN.
class Reduce final : public Op {
 public:
  enum class Kind : std::uint8_t {
    Sum,
    Mean,
    Prod,
    Min,
    Max,
    L1,
    L2,
    SumSquare,
    LogSum,
    LogSumExp
  };

  Reduce(Kind kind, bool keep_dims, bool noop_with_empty_axes = false)
      : kind(kind), keep_dims(keep_dims), noop_with_empty_axes(noop_with_empty_axes) {}

  std::string_view name() const override;
  Arity arity() const override { return {1, 2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  /// The axes that it reduces, in ascending order, if they are known. x must have a rank.
  std::optional<std::vector<std::size_t>> axes(InputFacts inputs) const;

  const Kind kind;
  const bool keep_dims;
  const bool noop_with_empty_axes;  ///< Whether no axes means none, or all.
};

/// The norm of each channel.
class GlobalLpPool final : public Op {
 public:
  explicit GlobalLpPool(int64_t p) : p(p) {}

  std::string_view name() const override { return "GlobalLpPool"; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t p;
};

/// Fills y, whose shape does not matter, with x reduced over `axes`, which are in ascending order.
void reduce(Reduce::Kind kind, const Tensor& x, std::span<const std::size_t> axes, Tensor& y,
            const Workers& workers);

OpPtr make_global_lp_pool(const Attributes& attributes);
OpPtr make_reduce(Reduce::Kind kind, const Attributes& attributes);

}  // namespace ferrule::ops
