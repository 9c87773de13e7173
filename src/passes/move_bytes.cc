// Lets the operators that move, select or pool elements do so on bytes.
#include <algorithm>
#include <cmath>

#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "ops/reductions/reduce.h"
#include "ops/windows/pool.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Whether no window can lie wholly on the padding, where floats give minus infinity.
bool always_meets_input(const ops::Window& window) {
  for (std::size_t axis = 0; axis < window.kernel_shape.size(); ++axis) {
    // Then even an empty input has no window.
    const int64_t pads = window.pad_begin(axis) + window.pad_end(axis);
    const int64_t overhang = window.ceil_mode && pads > 0 ? window.stride(axis) - 1 : 0;
    if (window.dilation(axis) != 1 || pads + overhang >= window.kernel_shape[axis]) return false;
  }
  return true;
}

/// Whether the node picks the same elements of bytes as of the floats that they stand for.
bool picks_alike(const Node& node, const Value* scale) {
  // An Expand would leave more to dequantise.
  if (!only_selects(node)) return node.as<ViewOp>() && !node.as<ops::Expand>();
  const auto* pool = node.as<ops::MaxPool>();
  const double factor = scalar(scale).value_or(0);
  return pool == nullptr ||
         (factor > 0 && std::isfinite(factor) && always_meets_input(pool->window));
}

/// The DequantizeLinear of computed bytes that gives a node its first input.
const Node* dequantizer_of(const Node& node) {
  const Node* source =
      node.inputs.empty() ? nullptr : made_by<ops::DequantizeLinear>(node.inputs[0]);
  return source != nullptr && ops::is_per_tensor_bytes(*source) && !input(source)->is_constant()
             ? source
             : nullptr;
}

bool averages_pictures(const Node& node) {
  const Value* x = node.inputs[0];
  if (!x->shape || x->rank() != 4) return false;
  // The kernel for bytes takes a pixel at a time.
  if (x->dims()[1].is_constant() && x->dims()[1].value() < 4) return false;
  const auto* reduce = node.as<ops::Reduce>();
  if (reduce == nullptr) return node.as<ops::GlobalAveragePool>() != nullptr;
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  return reduce->kind == ops::Reduce::Kind::Mean &&
         reduce->axes(inputs) == std::vector<std::size_t>{2, 3};
}

}  // namespace

bool delay_dequantization(Graph& graph, Node& node) {
  const Node* source = dequantizer_of(node);
  if (source == nullptr || !picks_alike(node, input(source, 1))) return false;
  // The last replacement may remove both nodes.
  const std::vector<Value*> outputs = node.outputs;
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = input(source);
  const Node& moved = graph.add_node(node.name, node.op, inputs, outputs.size(), &node);
  Patch patch(graph, node, source);
  std::vector<std::pair<Value*, Value*>> replacements;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]->uses.empty() && !outputs[i]->is_output()) continue;
    moved.outputs[i]->shape = outputs[i]->shape;  // In the symbols that later facts use.
    replacements.emplace_back(
        outputs[i], patch.add(source->op, {moved.outputs[i], input(source, 1), input(source, 2)}));
  }
  for (const auto& [old, with] : replacements) graph.replace(old, with);
  return true;
}

bool drop_requantization(Graph& graph, Node& node) {
  if (!node.as<ops::QuantizedLookUp>() || !has_only_constants({node.inputs[1], node.inputs[2]}))
    return false;
  const Node* source = node.inputs[0]->producer;
  while (source != nullptr && !source->inputs.empty() && picks_alike(*source, node.inputs[1])) {
    source = input(source)->producer;
  }
  if (source == nullptr || !source->as<ops::QuantizedLookUp>()) return false;
  const Tensor& values = input(source, 3)->data;
  const Tensor results = evaluate(
      *node.op, {values, node.inputs[1]->data, node.inputs[2]->data, node.inputs[3]->data})[0];
  return same_bytes(results.bytes(), values.bytes()) && Patch(graph, node).apply(node.inputs[0]);
}

bool average_bytes(Graph& graph, Node& node) {
  const Node* source = dequantizer_of(node);
  if (source == nullptr || !averages_pictures(node)) return false;
  Patch patch(graph, node);
  Value* means = patch.add(ops::QuantizedAverage(), source->inputs);
  return patch.apply(node.outputs[0]->rank() == 4 ? means : patch.add(ops::Flatten(1), {means}));
}

bool quantize_parts(Graph& graph, Node& node) {
  if (!node.as<ops::QuantizeLinear>() || !ops::is_per_tensor_bytes(node)) return false;
  const Node* concat = made_by<ops::Concat>(exclusive(node.inputs[0]));
  if (concat == nullptr) return false;
  Patch patch(graph, node, concat);
  std::vector<Value*> parts;
  for (Value* part : concat->inputs) {
    parts.push_back(patch.add(node.op, {part, node.inputs[1], node.inputs[2]}));
  }
  return patch.apply(patch.add(concat->op, parts));
}

}  // namespace ferrule::passes
