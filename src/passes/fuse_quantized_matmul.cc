#include "ops/elementwise/cast.h"
#include "ops/products/matmul.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::QuantizedMatMul;

bool is_byte_matrix(const Value* x) { return ops::is_byte(x->type) && x->shape && x->rank() > 1; }

Value* times(Patch& patch, Value* a, Value* b) {
  return patch.add(ops::Elementwise(Function::Mul), {a, b});
}

bool from_matmul_integer(Patch patch, const Node& node) {
  const std::vector<Value*>& in = node.inputs;
  return is_byte_matrix(in[0]) && is_byte_matrix(in[1]) && ops::is_single(in[2]) &&
         ops::is_single(in[3]) && patch.apply(patch.add(QuantizedMatMul(), in));
}

bool from_dequantized_matmul(Patch patch, const Node& node) {
  const Node* a = made_by<ops::DequantizeLinear>(node.inputs[0]);
  const Node* b = made_by<ops::DequantizeLinear>(node.inputs[1]);
  for (const Node* source : {a, b}) {
    if (source == nullptr || !ops::is_per_tensor_bytes(*source) || !is_byte_matrix(input(source))) {
      return false;
    }
  }
  return patch.apply(patch.add(QuantizedMatMul(), {input(a), input(b), input(a, 2), input(b, 2),
                                                   times(patch, input(a, 1), input(b, 1))}));
}

/// Lets the product that makes `result` take the node's place, with one more factor.
template <class Factor>
bool scale_matmul(Graph& graph, Node& node, Value* result, const Factor& factor) {
  const Node* source = made_by<QuantizedMatMul>(exclusive(result));
  if (source == nullptr || node.outputs[0]->type != DataType::Float32) return false;
  Patch patch(graph, node, source);
  std::vector<Value*> inputs = source->inputs;
  Value*& scale = inputs[QuantizedMatMul::kScale];
  scale = scale != nullptr ? times(patch, scale, factor(patch)) : factor(patch);
  return patch.apply(patch.add(source->op, inputs));
}

}  // namespace

bool fuse_quantized_matmul(Graph& graph, Node& node) {
  if (node.op->name() == "MatMulInteger") return from_matmul_integer({graph, node}, node);
  if (node.as<ops::MatMul>()) return from_dequantized_matmul({graph, node}, node);
  const auto number = [](double x) {
    return [x](Patch& patch) { return patch.constant(static_cast<float>(x)); };
  };
  if (node.as<ops::Cast>()) return scale_matmul(graph, node, node.inputs[0], number(1));
  if (const auto scaled = as_scaled(node.outputs[0])) {
    return scale_matmul(graph, node, scaled->value, number(scaled->number));
  }
  if (!is(&node, Function::Mul)) return false;
  const auto takes = [&](Value* result, Value* factor) {
    return ops::is_single(factor) && factor->rank() <= 1 &&
           scale_matmul(graph, node, result, [&](Patch& /*patch*/) { return factor; });
  };
  return takes(node.inputs[0], node.inputs[1]) || takes(node.inputs[1], node.inputs[0]);
}

}  // namespace ferrule::passes
