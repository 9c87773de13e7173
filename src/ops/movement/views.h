#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// An operator that keeps the elements in their row-major sequence, and changes only the shape.
class Reshaping : public ViewOp {
 public:
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  std::optional<Strided> view(const Strided& source, InputFacts inputs,
                              std::span<const Shape> output_shapes, std::size_t index) const final;
  std::optional<Strided> reverse_view(const Strided& result, const Shape& source_shape) const final;
};

class Identity final : public Reshaping {
 public:
  std::string_view name() const override { return "Identity"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
};

/// (x, shape). A size of -1 takes what is left, and 0 keeps the input's size unless `allow_zero`.
class Reshape final : public Reshaping {
 public:
  explicit Reshape(bool allow_zero = false) : allow_zero(allow_zero) {}

  std::string_view name() const override { return "Reshape"; }
  Arity arity() const override { return {2}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;

  const bool allow_zero;
};

class Flatten final : public Reshaping {
 public:
  explicit Flatten(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "Flatten"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;

  const int64_t axis;
};

/// (x, axes?).
class Squeeze final : public Reshaping {
 public:
  std::string_view name() const override { return "Squeeze"; }
  Arity arity() const override { return {1, 2}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
};

/// (x, axes).
class Unsqueeze final : public Reshaping {
 public:
  std::string_view name() const override { return "Unsqueeze"; }
  Arity arity() const override { return {2}; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
};

class Transpose final : public ViewOp {
 public:
  /// Throws unless `permutation` has each axis once.
  explicit Transpose(AxisOrder permutation);

  std::string_view name() const override { return "Transpose"; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::optional<Strided> view(const Strided& source, InputFacts inputs,
                              std::span<const Shape> output_shapes,
                              std::size_t index) const override;
  std::optional<Strided> reverse_view(const Strided& result,
                                      const Shape& source_shape) const override;

  /// The permutation for an input of this rank, spelt out.
  AxisOrder order(std::size_t rank) const;

  /// Axis `i` of the output is axis `permutation[i]` of the input. Empty reverses the axes.
  const AxisOrder permutation;
};

/// (x, sizes?). Without sizes the parts are equal, but the last may be smaller.
class Split final : public ViewOp {
 public:
  explicit Split(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "Split"; }
  Arity arity() const override { return {1, 2, Arity::kVariadic}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::optional<Strided> view(const Strided& source, InputFacts inputs,
                              std::span<const Shape> output_shapes,
                              std::size_t index) const override;

  const int64_t axis;
};

/// (x, starts, ends, axes?, steps?).
class Slice final : public ViewOp {
 public:
  std::string_view name() const override { return "Slice"; }
  Arity arity() const override { return {3, 5}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::optional<Strided> view(const Strided& source, InputFacts inputs,
                              std::span<const Shape> output_shapes,
                              std::size_t index) const override;
};

/// (x, shape), which broadcast against each other.
class Expand final : public ViewOp {
 public:
  std::string_view name() const override { return "Expand"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::optional<Strided> view(const Strided& source, InputFacts inputs,
                              std::span<const Shape> output_shapes,
                              std::size_t index) const override;
};

OpPtr make_flatten(const Attributes& attributes);
OpPtr make_reshape(const Attributes& attributes);
OpPtr make_split(const Attributes& attributes);
OpPtr make_transpose(const Attributes& attributes);

}  // namespace ferrule::ops
