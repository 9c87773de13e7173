#pragma once

#include "graph/graph.h"

namespace ferrule {

/// The bodies of one node, in one run.
class Bodies {
 public:
  /// Takes all of a body's inputs. Its outputs may share memory with them. It begins with
  /// `stop_if_asked`.
  virtual std::vector<Tensor> run(std::size_t body, Inputs inputs) = 0;

  /// Throws if the run has been cancelled or has timed out.
  virtual void stop_if_asked() const = 0;

  virtual std::size_t output_count(std::size_t body) const = 0;

  /// What is known about a body's output without running it.
  virtual const Fact& output(std::size_t body, std::size_t index) const = 0;

  /// Counts a tensor against the memory limit until the node is done.
  virtual void hold(const Tensor& tensor) = 0;

  /// The same for memory that is yet to be allocated.
  virtual void reserve(std::size_t bytes) = 0;

  /// The run's threads, for the node's own work between bodies.
  virtual Workers workers() const = 0;

 protected:
  ~Bodies() = default;
};

/// An operator that runs the graphs in its node's `bodies`. A body sees nothing outside itself:
/// what it reads from around it are the node's last inputs, and its own last inputs too.
class ControlOp : public Op {
 public:
  explicit ControlOp(std::size_t captures) : captures(captures) {}

  Arity arity() const final { return {0, Arity::kVariadic, Arity::kVariadic}; }

  /// In place of the type and shape rules. Throws if the bodies do not suit the inputs.
  virtual std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const = 0;

  /// In place of the plain kernel.
  virtual std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const = 0;

  const std::size_t captures;  ///< How many such last inputs there are.

 private:
  void infer(InputFacts /*inputs*/, OutputFacts /*outputs*/) const final {}
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final;
};

}  // namespace ferrule
