#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/evaluate.h"
#include "graph/graph.h"

namespace ferrule::testing {

/// Runs a graph with the plain kernels, a node at a time.
inline std::vector<Tensor> run_graph(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::unordered_map<const Value*, Tensor> computed;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    computed[graph.inputs()[i]] = inputs.at(i);
  }
  const auto tensors = [&](const std::vector<Value*>& values) {
    std::vector<Tensor> found(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] == nullptr) continue;
      found[i] = values[i]->is_constant() ? values[i]->data : computed.at(values[i]);
    }
    return found;
  };
  for (const Node* node : graph.nodes()) {
    const auto results = evaluate(*node->op, tensors(node->inputs), node->outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) computed[node->outputs[i]] = results[i];
  }
  return tensors(graph.outputs());
}

/// The names of a graph's operators, in order, such as "Conv Relu".
inline std::string operator_names(const Graph& graph) {
  std::string names;
  for (const Node* node : graph.nodes()) {
    if (!names.empty()) names += ' ';
    names += node->op->name();
  }
  return names;
}

}  // namespace ferrule::testing
