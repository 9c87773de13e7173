#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/opsets.h"

namespace ferrule::onnx {

inline constexpr auto kControlOperators = std::to_array(
    {"If", "Loop", "Scan", "SequenceMap", "com.microsoft.BeamSearch", "com.microsoft.GreedySearch",
     "com.microsoft.Sampling", "com.microsoft.WhisperBeamSearch"});

/// Builds the graph in an attribute, for formal inputs of which this much is known. It is for one
/// node, and adds that node's captures to the graph's inputs.
using BuildBody = std::function<Graph(std::string_view attribute, std::span<const Fact> inputs)>;

struct ControlNode {
  OpPtr op;
  std::vector<Value*> inputs;  ///< Without the captures.
  std::vector<Graph> bodies;
};

/// For one of kControlOperators. It may add constants to `graph`. Unless `trusts_shapes`, the
/// bodies are built for inputs of any rank. Throws if they do not hold for the shapes after all.
ControlNode make_control_node(const Draft& draft, std::size_t captures, bool trusts_shapes,
                              const BuildBody& build, Graph& graph);

}  // namespace ferrule::onnx
