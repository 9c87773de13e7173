#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>

#include "ferrule/error.h"
#include "graph/evaluate.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// A result may have this many elements however small its inputs: enough for a grid or a mask.
constexpr int64_t kSmallResult = int64_t{1} << 20;

/// All folds together may add this many elements, and as many again as the weights have.
constexpr int64_t kBaseAllowance = 16 * kSmallResult;

int64_t size_of(const Value* value) {
  return value != nullptr ? static_cast<int64_t>(value->data.size()) : 0;
}

int64_t constant_elements(const Graph& graph, std::unordered_set<const void*>& seen) {
  int64_t total = 0;
  for (const Node* node : graph.nodes()) {
    for (const Value* input : node->inputs) {
      if (size_of(input) > 0 && seen.insert(input->data.bytes().data()).second)
        total += size_of(input);
    }
    for (const Graph& body : node->bodies) total += constant_elements(body, seen);
  }
  return total;
}

/// By how many elements folding would grow the constants. None if it cannot or should not fold.
std::optional<int64_t> growth(const Node& node) {
  const auto* eager = node.as<EagerOp>();
  if (!node.bodies.empty() || (eager != nullptr && eager->is_random())) return std::nullopt;
  int64_t read = 0;
  int64_t freed = 0;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    if (!input->is_constant()) return std::nullopt;
    read += size_of(input);
    if (input->only_user() != nullptr) freed += size_of(input);
  }
  int64_t made = 0;
  for (const Value* output : node.outputs) {
    const std::optional<Shape> shape = output->shape ? to_shape(output->dims()) : std::nullopt;
    if (!shape || output->type == DataType::String) return std::nullopt;  // Text has no bound.
    made += element_count(*shape);
    if (made > std::max(read, kSmallResult)) return std::nullopt;
  }
  return made - freed;
}

/// The node's outputs, or none.
std::vector<Tensor> results_of(const Node& node, int64_t& allowance) {
  std::vector<Tensor> known;
  for (const Value* output : node.outputs) {
    if (output->data) known.push_back(output->data);
  }
  if (known.size() == node.outputs.size()) return known;
  const std::optional<int64_t> added = growth(node);
  if (!added || *added > allowance) return {};
  allowance -= *added;
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  return evaluate(*node.op, inputs, node.outputs.size());
}

}  // namespace

int64_t folding_allowance(const Graph& graph) {
  std::unordered_set<const void*> seen;
  return kBaseAllowance + constant_elements(graph, seen);
}

Rewrite fold_constants(int64_t& allowance) {
  return [&allowance](Graph& graph, Node& node) {
    std::vector<Tensor> results;
    try {
      graph.refresh(node);
      results = results_of(node, allowance);
    } catch (const Error&) {
      // The node fails in any run that needs it. No other rewrite may hide that.
      return true;
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      Value* output = node.outputs[i];
      if (output->uses.empty() && !output->is_output()) continue;
      graph.replace(output, graph.add_constant(std::move(results[i]), output->name));
    }
    return !results.empty();
  };
}

}  // namespace ferrule::passes
