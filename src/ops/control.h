#pragma once

#include <utility>
#include <vector>

#include "graph/control.h"

// The operators with bodies. The importer makes them, so they are not in the table.
namespace ferrule::ops {

/// (condition, captures...), with the bodies for true and for false.
class If final : public ControlOp {
 public:
  using ControlOp::ControlOp;

  std::string_view name() const override { return "If"; }
  std::vector<Fact> results(InputFacts inputs, std::span<const Graph> bodies) const override;
  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override;
};

/// For each stack of a Loop or a Scan, what its items would be if it has none. It is fixed at
/// import, so that no pass changes the shape of an empty stack.
using ExpectedItems = std::vector<Fact>;

/// (count, condition, states..., captures...) to (states..., stacks...). The body takes (index,
/// condition, states...) to (condition, states..., items...).
OpPtr make_loop(std::size_t captures, ExpectedItems expected);

/// How Scan goes through one input or builds one output.
struct ScanAxis {
  int64_t axis = 0;
  bool backwards = false;
};

/// (states..., lists..., captures...) to (states..., stacks...). The body takes (states...,
/// items...) to (states..., items...).
OpPtr make_scan(std::size_t captures, std::vector<ScanAxis> lists, std::vector<ScanAxis> stacks,
                ExpectedItems expected);

/// The Scan of opset 8. Its first input is a length for each of a batch, or is empty for the full
/// lengths. The others have the batch as an extra first axis.
OpPtr make_batched_scan(std::size_t captures, std::vector<ScanAxis> lists, ExpectedItems expected);

/// (sequence, sequences or tensors..., captures...) to a sequence for each output of the body.
OpPtr make_sequence_map(std::size_t captures);

}  // namespace ferrule::ops
