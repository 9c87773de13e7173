#pragma once

#include <cstddef>
#include <vector>

#include "graph/op.h"

namespace ferrule {

/// Tensors in the form that a shape rule takes.
class TensorFacts {
 public:
  explicit TensorFacts(Inputs tensors);
  TensorFacts(const TensorFacts&) = delete;
  TensorFacts& operator=(const TensorFacts&) = delete;

  operator InputFacts() const { return pointers_; }  // NOLINT(google-explicit-constructor)

 private:
  std::vector<Fact> facts_;
  std::vector<const Fact*> pointers_;
};

/// The types and shapes of an operator's outputs. A shape is open if an input's rank is.
std::vector<Fact> infer_outputs(const Op& op, InputFacts inputs, std::size_t outputs);

/// The shape in a fact that `infer_outputs` gave for bound inputs. Throws past the limits.
Shape bound_shape(const Fact& fact);

/// Runs the plain kernel on inputs that all have their data, or on the shapes if that is all the
/// operator reads.
std::vector<Tensor> evaluate(const Op& op, InputFacts inputs, std::size_t outputs,
                             const Workers& workers = {});

/// The same for tensors. Optional inputs may be left off the end.
std::vector<Tensor> evaluate(const Op& op, std::vector<Tensor> inputs, std::size_t outputs = 1,
                             const Workers& workers = {});

}  // namespace ferrule
