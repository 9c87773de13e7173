// Brings the forms of quantised models to one: float operators between DequantizeLinear and
// QuantizeLinear, with weights that are still bytes.
#include <algorithm>

#include "graph/evaluate.h"
#include "ops/products/matmul.h"
#include "ops/quantized/quantized.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::DequantizeLinear;
using ops::is_single;

/// Adds the node, or its result if the inputs are constants.
Value* add_or_fold(Patch& patch, const OpPtr& op, std::vector<Value*> inputs) {
  if (!has_only_constants(inputs)) return patch.add(op, std::move(inputs));
  std::vector<const Fact*> facts(inputs.begin(), inputs.end());
  facts.resize(op->arity().max_inputs);
  return patch.constant(evaluate(*op, facts, 1)[0]);
}

OpPtr dequantizer_along(int64_t axis) { return ops::make_dequantize_linear({{{"axis", axis}}}); }

/// Whether a QLinearConv or a QLinearMatMul has parameters that DequantizeLinear takes too.
bool has_plain_parameters(const std::vector<Value*>& in) {
  const auto is_list = [](const Value* x) { return x->shape && x->rank() <= 1; };
  return in[0]->shape && in[3]->shape && in[1]->type == DataType::Float32 && is_list(in[1]) &&
         is_single(in[1]) && is_single(in[2]) && is_list(in[4]) && is_list(in[5]) &&
         is_single(in[6]) && is_single(in[7]) && in[0]->rank() > 1 && in[3]->rank() > 1;
}

bool expand_product(Patch patch, const Node& node, const ops::QLinearConv* conv) {
  const std::vector<Value*> in = node.inputs;
  if (!has_plain_parameters(in)) return false;
  Value* x = patch.add(DequantizeLinear(), {in[0], in[1], in[2]});
  Value* weights = patch.add(dequantizer_along(conv != nullptr ? 0 : -1), {in[3], in[4], in[5]});
  Value* bias = conv != nullptr ? in[8] : nullptr;
  if (bias != nullptr) {
    const auto multiply = std::make_shared<ops::Elementwise>(Function::Mul);
    bias = add_or_fold(patch, dequantizer_along(0),
                       {bias, add_or_fold(patch, multiply, {in[1], in[4]})});
  }
  Value* y = conv != nullptr ? patch.add(conv->conv, {x, weights, bias})
                             : patch.add(ops::MatMul(), {x, weights});
  return patch.apply(patch.add(ops::QuantizeLinear(), {y, in[6], in[7]}));
}

}  // namespace

bool holds_quantized_weights(Graph& /*graph*/, Node& node) {
  if (!node.as<DequantizeLinear>() || !has_only_constants(node.inputs)) return false;
  const Value* weights = node.outputs[0];
  const auto is_as_weights = [](const Use& use) {
    const Node& user = *use.node;
    return use.input == 1 && !user.inputs[0]->is_constant() &&
           (user.as<ops::Conv>() || user.as<ops::MatMul>() || user.as<ops::Gemm>());
  };
  return ops::is_byte(node.inputs[0]->type) && same_shape(weights, node.inputs[0]) &&
         std::ranges::any_of(weights->uses, is_as_weights);
}

bool awaits_quantized_weights(Graph& /*graph*/, Node& node) {
  const Node* source = node.as<ops::Gemm>() ? made_by<DequantizeLinear>(node.inputs[1]) : nullptr;
  return source != nullptr && has_only_constants(source->inputs);
}

bool expand_quantized(Graph& graph, Node& node) {
  const auto* conv = node.as<ops::QLinearConv>();
  return (conv != nullptr || node.as<ops::QLinearMatMul>()) &&
         expand_product(Patch(graph, node), node, conv);
}

bool select_in_floats(Graph& graph, Node& node) {
  if (!only_selects(node) || !ops::is_byte(node.inputs[0]->type)) return false;
  Patch patch(graph, node);
  std::vector<Value*> inputs = node.inputs;
  Value* one = patch.constant(1);
  Value* zero = patch.constant(Tensor(inputs[0]->type, {}));
  inputs[0] = patch.add(DequantizeLinear(), {inputs[0], one});
  return patch.apply(patch.add(ops::QuantizeLinear(), {patch.add(node.op, inputs), one, zero}));
}

bool share_dynamic_quantization(Graph& graph, Node& node) {
  const auto gives_all = [](const Node& other) {
    return other.as<ops::DynamicQuantizeLinear>() != nullptr && other.outputs.size() == 3;
  };
  if (!gives_all(node)) return false;
  // The first of them is offered first.
  const std::vector<Use> uses = node.inputs[0]->uses;
  for (const Use& use : uses) {
    if (use.node != &node && gives_all(*use.node)) graph.replace_outputs(*use.node, node.outputs);
  }
  return true;
}

}  // namespace ferrule::passes
