#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

// In all of these an index may count from the end, and one that is out of range is an error.

/// (x, indices): whole slices along an axis.
class Gather final : public Op {
 public:
  explicit Gather(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "Gather"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool moves(std::size_t input) const override { return input == 0; }

  const int64_t axis;
};

/// (x, indices): each index replaces its own position along an axis. `compute` also takes indices
/// that lack some last axes, and so stand for whole slices.
class GatherElements final : public Op {
 public:
  explicit GatherElements(int64_t axis) : axis(axis) {}

  std::string_view name() const override { return "GatherElements"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t axis;
};

/// (x, indices): the last axis of the indices holds positions along the axes that follow the batch.
class GatherND final : public Op {
 public:
  explicit GatherND(int64_t batch_rank) : batch_rank(batch_rank) {}

  std::string_view name() const override { return "GatherND"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t batch_rank;
};

enum class ScatterReduction : std::uint8_t { None, Add, Mul, Max, Min, Mean };

/// (x, indices, updates), with indices as in GatherElements. Without a reduction, the last update
/// of an element wins.
class ScatterElements final : public Op {
 public:
  ScatterElements(int64_t axis, ScatterReduction reduction) : axis(axis), reduction(reduction) {}

  std::string_view name() const override { return "ScatterElements"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t axis;
  const ScatterReduction reduction;
};

/// As ScatterElements, with indices as in GatherND.
class ScatterND final : public Op {
 public:
  explicit ScatterND(ScatterReduction reduction) : reduction(reduction) {}

  std::string_view name() const override { return "ScatterND"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const ScatterReduction reduction;
};

OpPtr make_gather(const Attributes& attributes);
OpPtr make_gather_elements(const Attributes& attributes);
OpPtr make_gather_nd(const Attributes& attributes);
OpPtr make_scatter_elements(const Attributes& attributes);
OpPtr make_scatter_nd(const Attributes& attributes);

}  // namespace ferrule::ops
