#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that find where a tensor is not zero.
namespace ferrule::ops {

/// A scalar counts as a list of one.
class NonZero final : public Op {
 public:
  std::string_view name() const override { return "NonZero"; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Int64;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

// A pass makes these two of a NonZero. No model names them.

/// Bools to (counts, total): how many are true up to each one, and a list of the last of those.
class RunningCount final : public Op {
 public:
  std::string_view name() const override { return "RunningCount"; }
  Arity arity() const override { return {1, 1, 2}; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Int64;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// (counts, total) to the coordinates of those bools.
class CountedNonZero final : public Op {
 public:
  std::string_view name() const override { return "CountedNonZero"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

OpPtr make_compress(const Attributes& attributes);
OpPtr make_non_zero(const Attributes& attributes);

}  // namespace ferrule::ops
