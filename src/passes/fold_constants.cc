#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "ferrule/error.h"
#include "graph/evaluate.h"
#include "ops/movement/views.h"
#include "ops/quantized/quantized.h"
#include "ops/quantized/unpacking.h"
#include "passes/match.h"
#include "passes/rewrites.h"
#include "passes/signature.h"
#include "passes/work.h"

namespace ferrule::passes {
namespace {

/// A result may have this many elements however small its inputs: enough for a grid or a mask.
constexpr int64_t kSmallResult = int64_t{1} << 20;

bool is_foldable(const Node& node) {
  const auto* eager = node.as<EagerOp>();
  if (!node.bodies.empty() || (eager != nullptr && eager->is_random())) return false;
  const auto is_text = [](const Value* output) { return output->type == DataType::String; };
  return has_only_constants(node.inputs) && std::ranges::none_of(node.outputs, is_text);
}

/// None if a size is open.
std::optional<int64_t> elements_in(const std::vector<Fact>& facts) {
  int64_t count = 0;
  for (const Fact& fact : facts) {
    const std::optional<Shape> shape = fact.shape ? to_shape(fact.dims()) : std::nullopt;
    if (!shape) return std::nullopt;
    count += element_count(*shape);
  }
  return count;
}

/// The node's outputs, or none if they cost too much.
std::vector<Tensor> computed(const Node& node, Budget& budget) {
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  int64_t read = 0;
  for (const Fact* input : inputs) read += input != nullptr ? std::ssize(input->data) : 0;
  const auto spend = [&](int64_t made) {
    return budget.spend(work_of(node, static_cast<double>(made)), static_cast<double>(read + made));
  };

  std::vector<Fact> outputs;
  for (const Value* output : node.outputs) outputs.push_back(*output);
  std::optional<int64_t> made = elements_in(outputs);
  // The graph has not shown large constants to the shape rule.
  if (!made && !node.as<EagerOp>() && spend(0)) {
    made = elements_in(infer_outputs(*node.op, inputs, outputs.size()));
  }
  if (!made || (*made > std::max(read, kSmallResult) && !node.as<ops::Unpacking>())) return {};
  if (!spend(*made) || !budget.make_room(node, *made)) return {};
  return evaluate(*node.op, inputs, outputs.size());
}

/// The same, but what other nodes have computed from a shared weight costs nothing.
std::vector<Tensor> results_of(const Node& node, Budget& budget) {
  std::vector<Tensor> results;
  for (const Value* output : node.outputs) {
    if (output->data) results.push_back(output->data);
  }
  if (results.size() == node.outputs.size()) return results;
  if (!is_foldable(node)) return {};

  if (node.as<ops::Reshaping>()) {
    const Value& source = *node.inputs[0];
    if (source.only_user() == nullptr) budget.share(source.data);
    return {source.data.reshaped(bound_shape(*node.outputs[0]))};
  }
  const auto address = [](const Value& input) -> const void* { return input.data.bytes().data(); };
  std::optional<std::string> key =
      budget.reads_shared(node) ? signature_of(node, address) : std::nullopt;
  if (!key) return computed(node, budget);
  results = budget.recall(*key);
  if (!results.empty()) return results;
  results = computed(node, budget);
  if (!results.empty()) budget.remember(*std::move(key), node, results);
  return results;
}

}  // namespace

bool fold_constants(Graph& graph, Node& node, Budget& budget) {
  std::vector<Tensor> results;
  try {
    graph.refresh(node);
    results = results_of(node, budget);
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
}

bool dequantize_weights(Graph& graph, Node& node, Budget& budget) {
  return (node.as<ops::DequantizeLinear>() || node.as<ops::Unpacking>()) &&
         has_only_constants(node.inputs) && fold_constants(graph, node, budget);
}

}  // namespace ferrule::passes
