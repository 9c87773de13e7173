// Weights in blocks of a few bits stay packed where a kernel multiplies by them as they are.
#include <algorithm>

#include "ops/elements.h"
#include "ops/products/fused.h"
#include "ops/products/matmul.h"
#include "ops/quantized/quantized.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// How a DequantizeLinear's blocks would be packed, if they lie along the depth of a matrix.
std::optional<ops::Packing> packing_of(const Node& node) {
  const auto* op = node.as<ops::DequantizeLinear>();
  if (op == nullptr || op->block <= 0 || !has_only_constants(node.inputs)) return std::nullopt;
  const Value& integers = *node.inputs[0];
  const bool has_codes = ops::is_byte(integers.type) || integers.type == DataType::Int4 ||
                         integers.type == DataType::UInt4;
  if (!has_codes || integers.rank() != 2 || node.inputs[1]->rank() != 2 ||
      node.inputs[1]->type != DataType::Float32 || node.outputs[0]->type != DataType::Float32) {
    return std::nullopt;
  }
  const std::size_t axis = resolve_axis(op->axis, 2);
  const Shape& shape = integers.data.shape();
  const ops::Packing packing{shape[1 - axis], shape[axis], ops::element_bits(integers.type),
                             op->block};
  const bool pads_little = packing.block < 2 * packing.depth;
  return packing.is_regular() && pads_little ? std::optional(packing) : std::nullopt;
}

/// Whether the node multiplies by these weights, with their axis `depth_axis` as the depth.
bool multiplies_along(const Use& use, std::size_t depth_axis) {
  if (use.input != 1) return false;
  if (use.node->as<ops::MatMul>()) return depth_axis == 0;
  const auto* gemm = use.node->as<ops::Gemm>();
  if (gemm == nullptr || gemm->transpose_a || gemm->alpha != 1) return false;
  const Value* bias = use.node->inputs[2];
  const bool is_plain_bias =
      bias == nullptr || (gemm->beta == 1 && is_float_constant(bias) && bias->rank() == 1 &&
                          bias->dims()[0] == use.node->inputs[1]->dims()[1 - depth_axis]);
  return is_plain_bias && depth_axis == (gemm->transpose_b ? 1 : 0);
}

/// Whether all that read this DequantizeLinear could take its blocks packed.
bool is_only_multiplied(const Node& node) {
  const std::size_t axis = resolve_axis(node.as<ops::DequantizeLinear>()->axis, 2);
  return !node.outputs[0]->is_output() &&
         std::ranges::all_of(node.outputs[0]->uses,
                             [&](const Use& use) { return multiplies_along(use, axis); });
}

}  // namespace

bool pack_blocks(Graph& graph, Node& node) {
  const std::optional<ops::Packing> packing = packing_of(node);
  if (!packing || !is_only_multiplied(node)) return false;
  const bool columns_lead = resolve_axis(node.as<ops::DequantizeLinear>()->axis, 2) == 1;
  const auto by_columns = [&](const Tensor& x) {
    return columns_lead ? x : ops::arrange(x, Strided::dense(x.shape()).permuted({1, 0}));
  };
  const Tensor& integers = node.inputs[0]->data;
  const Tensor& scales = node.inputs[1]->data;
  const bool is_signed = integers.type() == DataType::Int4 || integers.type() == DataType::Int8;
  Tensor zeros = node.inputs[2] != nullptr ? node.inputs[2]->data : Tensor();
  if (!zeros && !is_signed) zeros = Tensor(integers.type(), scales.shape());

  std::vector<Value*> inputs(ops::kZerosInput + 1);
  inputs[1] = graph.add_constant(ops::as_codes(by_columns(integers), packing->block));
  inputs[ops::kScalesInput] = graph.add_constant(by_columns(scales));
  if (zeros) inputs[ops::kZerosInput] = graph.add_constant(ops::as_codes(by_columns(zeros)));
  for (const Use& use : std::vector(node.outputs[0]->uses)) {
    if (use.node->is_removed()) continue;
    inputs[0] = use.node->inputs[0];
    inputs[2] = use.node->as<ops::Gemm>() ? use.node->inputs[2] : nullptr;
    graph.rewrite(*use.node, std::make_shared<ops::Linear>(*packing), inputs);
  }
  return true;
}

bool holds_blocks(Graph& /*graph*/, Node& node) {
  return packing_of(node) && is_only_multiplied(node);
}

bool unpack_weights(Graph& graph, Node& node) {
  const auto* linear = node.as<ops::Linear>();
  if (linear == nullptr || !linear->packing || ops::has_constant_packing(node)) return false;
  const std::vector<Value*>& in = node.inputs;
  Patch patch(graph, node);
  Value* weights = patch.add(ops::UnpackNBits(*linear->packing),
                             {in[1], in[ops::kScalesInput], in[ops::kZerosInput]});
  return patch.apply(patch.add(ops::Gemm(1, 1, false, true), {in[0], weights, in[2]}));
}

}  // namespace ferrule::passes
