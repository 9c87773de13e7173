#include "cpu/kernels.h"

#include <array>

namespace ferrule::cpu {

/// Gives a kernel for the nodes that it knows, and null for the others. The first input is there.
using Lower = KernelPtr(const Node& node, const Lowering& lowering);

Lower lower_attention;
Lower lower_byte_depthwise;
Lower lower_byte_pool;
Lower lower_conv;
Lower lower_conv_block;
Lower lower_cumulative;
Lower lower_deform_conv;
Lower lower_elementwise;
Lower lower_grid_sample;
Lower lower_grouped_matmul;
Lower lower_indexing;
Lower lower_linear_attention;
Lower lower_linear_model;
Lower lower_mean;
Lower lower_normalization;
Lower lower_pad;
Lower lower_pool;
Lower lower_product;
Lower lower_quantized_elementwise;
Lower lower_quantized_matmul;
Lower lower_quantized_product;
Lower lower_ranking;
Lower lower_rearrangement;
Lower lower_recurrent;
Lower lower_reduce;
Lower lower_rescale;
Lower lower_resize;
Lower lower_roi;
Lower lower_scaling;
Lower lower_transposed_conv;
Lower lower_typed_matmul;

namespace {

constexpr auto kForAnyType = std::to_array<Lower*>({
    lower_byte_depthwise,
    lower_byte_pool,
    lower_quantized_elementwise,
    lower_quantized_matmul,
    lower_quantized_product,
    lower_elementwise,
    lower_cumulative,
    lower_indexing,
    lower_pad,
    lower_pool,
    lower_ranking,
    lower_rearrangement,
    lower_reduce,
    lower_rescale,
    lower_resize,
    lower_scaling,
    lower_typed_matmul,
});

/// For nodes whose first input is float32.
constexpr auto kForFloats = std::to_array<Lower*>({
    lower_attention,
    lower_conv,
    lower_conv_block,
    lower_deform_conv,
    lower_grid_sample,
    lower_grouped_matmul,
    lower_linear_attention,
    lower_linear_model,
    lower_mean,
    lower_normalization,
    lower_product,
    lower_recurrent,
    lower_roi,
    lower_transposed_conv,
});

}  // namespace

KernelPtr lower(const Node& node, const Lowering& lowering) {
  if (node.inputs.empty() || node.inputs[0] == nullptr) return nullptr;
  for (Lower* const family : kForAnyType) {
    if (KernelPtr kernel = family(node, lowering)) return kernel;
  }
  if (node.inputs[0]->type != DataType::Float32) return nullptr;
  for (Lower* const family : kForFloats) {
    if (KernelPtr kernel = family(node, lowering)) return kernel;
  }
  return nullptr;
}

}  // namespace ferrule::cpu
