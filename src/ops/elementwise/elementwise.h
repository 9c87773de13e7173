#pragma once

#include <optional>
#include <span>

#include "base/function.h"
#include "graph/graph.h"
#include "ops/table.h"

namespace ferrule::ops {

/// One function of each element of tensors that broadcast. Pow's exponent may have another type
/// than its base. Sum, Min and Max take any number of tensors, and Clip's bounds are optional.
class Elementwise final : public Op {
 public:
  struct Definition;

  /// The first of ONNX's operators that is this function.
  explicit Elementwise(Operation operation);
  explicit Elementwise(Function function) : Elementwise(Operation{function}) {}
  Elementwise(const Definition& definition, Operation operation)
      : operation(operation), definition_(definition) {}

  std::string_view name() const override;
  Arity arity() const override;
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// Whether the function takes the inputs in reverse order, as Less does for Greater.
  bool swaps() const;

  const Operation operation;

 private:
  const Definition& definition_;
};

/// The mean of any number of tensors that broadcast.
class Mean final : public Op {
 public:
  std::string_view name() const override { return "Mean"; }
  Arity arity() const override { return {1, Arity::kVariadic}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

/// The operators that are an Elementwise.
std::span<const TableEntry> elementwise_operators();

/// Whether the node is this function. It may be null.
bool is(const Node* node, Function function);

/// Whether it is a Sum, a Min or a Max.
bool is_variadic(const Node& node);

/// The activation that a node applies to float32, if that is what it does. It may be null.
std::optional<Activation> activation_of(const Node* node);

Dims broadcast_all(InputFacts inputs);

/// The plain kernel of any function but Cast. It trusts the types and the shapes.
void compute_plainly(const Operation& operation, Inputs inputs, Tensor& y);

/// Sets the elements of a small output of integers or bools, as far as symbolic sizes tell them.
void follow_sizes(Function function, InputFacts inputs, Fact& output);

}  // namespace ferrule::ops
